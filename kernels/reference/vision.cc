#include <numbers>

#include "kernels/reference/reference.h"
#include "kernels/reference/rows.h"

namespace sluice::reference {
namespace {

Row HeadOf(const PatchAttentionOp& op, int patch, int head) {
  const size_t first = static_cast<size_t>(patch) * op.qkv.cols + head * op.head_dim;
  Row values = Read(op.qkv.data, op.qkv.type, first, op.head_dim);
  if (op.frequencies == nullptr || head >= 2 * op.num_heads) return values;
  const int half = op.head_dim / 2;
  for (int i = 0; i < half; ++i) {
    const double angle = op.Angle(op.grid.PlaceOf(patch), i);
    const double x = values[i];
    const double y = values[i + half];
    values[i] = x * std::cos(angle) - y * std::sin(angle);
    values[i + half] = y * std::cos(angle) + x * std::sin(angle);
  }
  return values;
}

}  // namespace

void Run(const PatchifyOp& op) {
  for (int patch = 0; patch < op.grid.size(); ++patch) {
    const auto [row, col] = op.grid.PlaceOf(patch);
    Row values(op.output.cols);
    for (int i = 0; i < op.output.cols; ++i) {
      const int channel = i / (op.frames * op.side * op.side);
      const size_t y = row * op.side + i / op.side % op.side;
      const size_t x = col * op.side + i % op.side;
      const double pixel = op.rgb[(y * op.grid.cols * op.side + x) * 3 + channel];
      values[i] = pixel * op.scales[channel] + op.scales[3 + channel];
    }
    WriteRow(op.output, patch, values);
  }
}

void Run(const PatchPositionsOp& op) {
  const auto weight = [&](int index, int count, int entry) {
    const double place = 1.0 * index * (op.side - 1) / std::max(count - 1, 1);
    return std::max(1 - std::abs(place - entry), 0.0);
  };
  for (int patch = 0; patch < op.grid.size(); ++patch) {
    const auto [row, col] = op.grid.PlaceOf(patch);
    Row sum(op.output.cols);
    for (int entry = 0; entry < op.side * op.side; ++entry) {
      const double share =
          weight(row, op.grid.rows, entry / op.side) * weight(col, op.grid.cols, entry % op.side);
      for (size_t i = 0; i < sum.size() && share > 0; ++i)
        sum[i] += share * op.table[entry * sum.size() + i];
    }
    WriteRow(op.output, patch, sum);
  }
}

void Run(const LayerNormOp& op) {
  for (int row = 0; row < op.input.rows; ++row) {
    Row values = ReadRow(op.input, row);
    const double mean = std::reduce(values.begin(), values.end()) / op.input.cols;
    for (double& value : values) value -= mean;
    values = Normalize(values, {op.scale, op.epsilon});
    for (int i = 0; i < op.input.cols; ++i) values[i] += op.bias[i];
    WriteRow(op.output, row, values);
  }
}

void Run(const GeluOp& op) {
  for (int row = 0; row < op.values.rows; ++row) {
    Row values = ReadRow(op.values, row);
    for (int i = 0; i < op.values.cols; ++i) {
      const double x = values[i] + op.bias[i];
      const double cubic = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
      values[i] = x / 2 * (1 + (op.exact ? std::erf(x / std::numbers::sqrt2) : std::tanh(cubic)));
    }
    WriteRow(op.values, row, values);
  }
}

void Run(const PatchAttentionOp& op) {
  const int patches = op.grid.size();
  for (int head = 0; head < op.num_heads; ++head) {
    std::vector<Row> keys;
    std::vector<Row> values;
    for (int patch = 0; patch < patches; ++patch) {
      keys.push_back(HeadOf(op, patch, op.num_heads + head));
      values.push_back(HeadOf(op, patch, 2 * op.num_heads + head));
    }
    for (int patch = 0; patch < patches; ++patch) {
      const Row query = HeadOf(op, patch, head);
      Row weights;
      for (const Row& key : keys) weights.push_back(Dot(query, key) * op.scale);
      const double best = std::ranges::max(weights);
      for (double& weight : weights) weight = std::exp(weight - best);
      const double total = std::reduce(weights.begin(), weights.end());
      Row output(op.head_dim);
      for (int seen = 0; seen < patches; ++seen) {
        const double share = weights[seen] / total;
        for (int d = 0; d < op.head_dim; ++d) output[d] += share * values[seen][d];
      }
      Write(op.output.data, op.output.type,
            static_cast<size_t>(patch) * op.output.cols + head * op.head_dim, output);
    }
  }
}

void Run(const SpliceOp& op) {
  for (int row = 0; row < op.rows; ++row) {
    const Row from = ReadRow(op.from, op.from_row + row);
    Row to = ReadRow(op.to, op.to_row + row);
    for (int i = 0; i < op.cols; ++i)
      to[op.to_col + i] = from[op.from_col + i] + (op.adds ? to[op.to_col + i] : 0);
    WriteRow(op.to, op.to_row + row, to);
  }
}

}  // namespace sluice::reference
