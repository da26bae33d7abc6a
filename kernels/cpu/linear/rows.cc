// The ops that take each row by itself. A task takes a row.
#include <algorithm>
#include <cmath>
#include <span>

#include "kernels/cpu/cpu_ops.h"
#include "kernels/formats/floats.h"

namespace sluice::cpu {

void Run(const Cores& cores, const EmbedOp& op, std::byte* /*scratch*/) {
  const size_t row_bytes = RowBytes(op.table);
  const FloatType type = InfoOf(op.table.format).plain_type;
  cores.pool.For(op.output.rows, [&](int row, int /*thread*/) {
    const int32_t entry = op.tokens[row];
    const int32_t token = (entry < 0 ? op.latest_tokens[~entry] : entry) - op.first_token;
    const std::span<float> output(RowOf(op.output, row), op.table.cols);
    if (token < 0 || token >= op.table.rows) return void(std::ranges::fill(output, 0));
    if (IsQuantised(op.table.format)) {
      DecodeRow(op.table, token, output.data());
    } else {
      ConvertFloats(output.data(), FloatType::kF32,
                    static_cast<const std::byte*>(op.table.data) + token * row_bytes, type,
                    op.table.cols);
    }
    for (float& value : output) value *= op.scale;
  });
}

void Run(const Cores& cores, const GatherOp& op, std::byte* /*scratch*/) {
  cores.pool.For(op.output.rows, [&](int row, int /*thread*/) {
    std::copy_n(RowOf(op.input, op.rows[row]), op.input.cols, RowOf(op.output, row));
  });
}

void Run(const Cores& cores, const CopyOp& op, std::byte* /*scratch*/) {
  cores.pool.For(op.input.rows, [&](int row, int /*thread*/) {
    std::copy_n(RowOf(op.input, row), op.input.cols, RowOf(op.output, row) + op.first_col);
  });
}

void Run(const Cores& /*cores*/, const ClearOp& op, std::byte* /*scratch*/) {
  std::fill(RowOf(op.rows, 0), RowOf(op.rows, op.rows.rows), 0);
}

void Run(const Cores& cores, const NormOp& op, std::byte* /*scratch*/) {
  cores.pool.For(op.input.rows, [&](int row, int /*thread*/) {
    cores.kernels.normalize(RowOf(op.input, row), op.input.cols, op.norm, RowOf(op.output, row));
  });
}

// A task takes a span.
void Run(const Cores& cores, const ShiftOp& op, std::byte* /*scratch*/) {
  const int cols = op.output.cols;
  cores.pool.For(op.batch.num_spans, [&](int task, int /*thread*/) {
    const SequenceSpan& span = op.batch.spans[task];
    const auto cell_at = [&](int i) {
      const size_t block = op.batch.blocks[span.first_page + (span.position + i) / kPageTokens];
      return op.states + block * cols;
    };
    for (int i = 0; i < span.length; ++i) {
      const int row = span.first_row + i;
      float* output = RowOf(op.output, row);
      if (span.position + i == 0) {
        std::fill_n(output, cols, 0);
      } else {
        std::copy_n(i > 0 ? RowOf(op.input, row - 1) : cell_at(-1), cols, output);
        if (op.norm.scale != nullptr) cores.kernels.normalize(output, cols, op.norm, output);
      }
      const bool is_latest = i + 1 == span.length || (span.position + i + 1) % kPageTokens == 0;
      if (is_latest && op.batch.writes_states())
        std::copy_n(RowOf(op.input, row), cols, cell_at(i));
    }
  });
}

void Run(const Cores& cores, const AddNormedOp& op, std::byte* /*scratch*/) {
  const int cols = op.residual.cols;
  const auto normed = [&](float* x, const RmsNorm& norm) {
    if (norm.scale != nullptr) cores.kernels.normalize(x, cols, norm, x);
    return x;
  };
  const auto move_into = [&](float* from, float* to) {
    cores.kernels.add_scaled(from, cols, 1, to);
    std::fill_n(from, cols, 0);
  };
  cores.pool.For(op.residual.rows, [&](int row, int /*thread*/) {
    float* sum = normed(RowOf(op.first, row), op.first_norm);
    if (op.second.data != nullptr) move_into(normed(RowOf(op.second, row), op.second_norm), sum);
    move_into(normed(sum, op.norm), RowOf(op.residual, row));
    if (op.scale == nullptr) return;
    for (float& value : std::span(RowOf(op.residual, row), cols)) value *= *op.scale;
  });
}

// A row of logits is long, so a task takes a part of one.
void Run(const Cores& cores, const SoftCapOp& op, std::byte* /*scratch*/) {
  constexpr size_t kTaskSize = 4096;
  const std::span all(RowOf(op.values, 0), RowOf(op.values, op.values.rows));
  cores.pool.For(static_cast<int>(CeilDiv(all.size(), kTaskSize)), [&](int task, int /*thread*/) {
    const size_t first = task * kTaskSize;
    for (float& x : all.subspan(first, std::min(kTaskSize, all.size() - first)))
      x = std::isinf(x) ? x : op.cap * std::tanh(x / op.cap);
  });
}

}  // namespace sluice::cpu
