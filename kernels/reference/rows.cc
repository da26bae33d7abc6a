#include "kernels/reference/rows.h"

#include <numbers>
#include <span>

#include "kernels/reference/reference.h"

namespace sluice::reference {

std::vector<Row> Multiply(const std::vector<Row>& inputs, const Weight& weight) {
  std::vector<Row> products(inputs.size(), Row(weight.rows));
  for (int r = 0; r < weight.rows; ++r) {
    const Row weights = ReadRow(weight, r);
    for (size_t t = 0; t < inputs.size(); ++t) products[t][r] = Dot(inputs[t], weights);
  }
  return products;
}

Row Activate(const Activation& activation, const Row& gate, const Row& up) {
  const double limit = activation.limit;
  const auto apply = [&](double g, double u) {
    switch (activation.kind) {
      case Activation::Kind::kSwiglu:
        return Silu(g) * u;
      case Activation::Kind::kGeglu:
        return g / 2 *
               (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (g + 0.044715 * g * g * g))) * u;
      case Activation::Kind::kLimitedSwiglu:
        g = std::min(g, limit);
        return g * Sigmoid(1.702 * g) * (std::clamp(u, -limit, limit) + 1);
      case Activation::Kind::kClampedSwiglu:
        return Silu(std::min(g, limit)) * std::clamp(u, -limit, limit);
      case Activation::Kind::kSitu:
        return limit * std::tanh(g / limit) * Sigmoid(g) * activation.up_limit *
               std::tanh(u / activation.up_limit);
      case Activation::Kind::kGlu:
        return g * Sigmoid(u);
    }
    __builtin_unreachable();
  };
  Row y(gate.size());
  std::ranges::transform(gate, up, y.begin(), apply);
  return y;
}

Row Activate(const Activation& activation, const Row& both) {
  const auto middle = both.begin() + std::ssize(both) / 2;
  return Activate(activation, {both.begin(), middle}, {middle, both.end()});
}

void Run(const EmbedOp& op) {
  for (int i = 0; i < op.output.rows; ++i) {
    const int32_t token =
        (op.tokens[i] < 0 ? op.latest_tokens[~op.tokens[i]] : op.tokens[i]) - op.first_token;
    Row row = token >= 0 && token < op.table.rows ? ReadRow(op.table, token) : Row(op.table.cols);
    for (double& value : row) value *= op.scale;
    WriteRow(op.output, i, row);
  }
}

void Run(const GatherOp& op) {
  for (int i = 0; i < op.output.rows; ++i) WriteRow(op.output, i, ReadRow(op.input, op.rows[i]));
}

void Run(const CopyOp& op) {
  for (size_t i = 0; i < static_cast<size_t>(op.input.rows); ++i)
    Write(op.output.data, op.output.type, i * op.output.cols + op.first_col, ReadRow(op.input, i));
}

void Run(const ClearOp& op) {
  for (int i = 0; i < op.rows.rows; ++i) WriteRow(op.rows, i, Row(op.rows.cols));
}

void Run(const NormOp& op) {
  for (int i = 0; i < op.input.rows; ++i)
    WriteRow(op.output, i, Normalize(ReadRow(op.input, i), op.norm));
}

void Run(const ShiftOp& op) {
  const Activations cells{op.states, FloatType::kF32, 0, op.output.cols};
  for (const SequenceSpan& span : std::span(op.batch.spans, op.batch.num_spans)) {
    const auto block_at = [&](int i) {
      return op.batch.blocks[span.first_page + (span.position + i) / kPageTokens];
    };
    Row before = span.position > 0 ? ReadRow(cells, block_at(-1)) : Row(cells.cols);
    for (int i = 0; i < span.length; ++i) {
      if (i > 0) before = ReadRow(op.input, span.first_row + i - 1);
      WriteRow(op.output, span.first_row + i, Normalize(before, op.norm));
      if (op.batch.writes_states())
        WriteRow(cells, block_at(i), ReadRow(op.input, span.first_row + i));
    }
  }
}

void Run(const AddNormedOp& op) {
  for (int i = 0; i < op.residual.rows; ++i) {
    Row sum = Normalize(ReadRow(op.first, i), op.first_norm);
    if (op.second.data != nullptr) {
      std::ranges::transform(sum, Normalize(ReadRow(op.second, i), op.second_norm), sum.begin(),
                             std::plus());
    }
    std::ranges::transform(Normalize(sum, op.norm), ReadRow(op.residual, i), sum.begin(),
                           [&](double added, double residual) {
                             return (residual + added) * (op.scale != nullptr ? *op.scale : 1);
                           });
    WriteRow(op.residual, i, sum);
  }
  Run(ClearOp{op.first});
  if (op.second.data != nullptr) Run(ClearOp{op.second});
}

void Run(const SoftCapOp& op) {
  for (int i = 0; i < op.values.rows; ++i) {
    Row row = ReadRow(op.values, i);
    for (double& x : row) x = std::isinf(x) ? x : op.cap * std::tanh(x / op.cap);
    WriteRow(op.values, i, row);
  }
}

}  // namespace sluice::reference
