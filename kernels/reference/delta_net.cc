#include <algorithm>
#include <span>

#include "kernels/reference/reference.h"
#include "kernels/reference/rows.h"

namespace sluice::reference {
namespace {

constexpr int kTaps = kConvTaps;

struct HeadState {
  std::vector<Row> matrix;   // [value_dim][key_dim]
  std::vector<Row> history;  // The inputs of q, k and v, oldest first.
};

size_t StateIndex(const DeltaNetOp& op, size_t block, int head) {
  return (block * op.num_value_heads + head) * op.head_state_floats();
}

HeadState Load(const DeltaNetOp& op, int block, int head) {
  HeadState state = {std::vector(op.value_dim, Row(op.key_dim)),
                     std::vector(kTaps - 1, Row(2 * op.key_dim + op.value_dim))};
  if (block == kZeroState) return state;
  const float* from = op.states + StateIndex(op, block, head);
  for (std::vector<Row>* part : {&state.matrix, &state.history}) {
    for (Row& row : *part) {
      for (double& value : row) value = *from++;
    }
  }
  const float* header = from;
  for (int entry = 0; op.log_entries > 0 && entry < static_cast<int>(header[0]); ++entry) {
    const float* k = op.states + StateIndex(op, block, head) + op.log_entry_offset(entry);
    for (int v = 0; v < op.value_dim; ++v) {
      for (int i = 0; i < op.key_dim; ++i)
        state.matrix[v][i] =
            header[1 + entry] * state.matrix[v][i] + double{k[op.key_dim + v]} * k[i];
    }
  }
  return state;
}

void Store(const DeltaNetOp& op, int block, int head, const HeadState& state) {
  float* to = op.states + StateIndex(op, block, head);
  for (const std::vector<Row>* part : {&state.matrix, &state.history}) {
    for (const Row& row : *part) {
      for (const double value : row) *to++ = static_cast<float>(value);
    }
  }
  if (op.log_entries > 0) *to = 0;
}

Row ReadColumns(const DeltaNetOp& op, size_t row, int first, int count) {
  return Read(op.qkvz.data, op.qkvz.type, row * op.qkvz.cols + first, count);
}

// Returns the token's q, k and v, and moves the history on.
std::vector<Row> Convolve(const DeltaNetOp& op, int row, int head, std::vector<Row>& history) {
  const int keys = op.num_key_heads * op.key_dim;
  const int query = op.key_head_of(head) * op.key_dim;
  std::vector<Row> parts;
  Row& latest = history.emplace_back();
  for (const int first : {query, keys + query, 2 * keys + head * op.value_dim}) {
    Row part = ReadColumns(op, row, first, first < 2 * keys ? op.key_dim : op.value_dim);
    for (int i = 0; i < std::ssize(part); ++i) {
      const size_t channel = latest.size();
      latest.push_back(part[i]);
      double sum = 0;
      for (int j = 0; j < kTaps; ++j) sum += op.taps[(first + i) * kTaps + j] * history[j][channel];
      part[i] = Silu(sum);
    }
    parts.push_back(part);
  }
  history.erase(history.begin());
  return parts;
}

Row ToLength(Row x, double length) {
  const double root = std::sqrt(Dot(x, x) + 1e-6);
  for (double& value : x) value *= length / root;
  return x;
}

void Step(const DeltaNetOp& op, int row, int head, HeadState& state) {
  const std::vector<Row> qkv = Convolve(op, row, head, state.history);
  const Row q = ToLength(qkv[0], 1 / std::sqrt(op.key_dim));
  const Row k = ToLength(qkv[1], 1);
  const Row ba = ReadRow(op.ba, row);
  const double rate = std::exp(static_cast<double>(op.a_log[head]));
  const double decay = std::exp(-rate * Softplus(ba[op.num_value_heads + head] + op.dt_bias[head]));
  const double beta = Sigmoid(ba[head]);
  Row output(op.value_dim);
  for (int v = 0; v < op.value_dim; ++v) {
    Row& memory = state.matrix[v];
    const double delta = beta * (qkv[2][v] - decay * Dot(memory, k));
    for (int i = 0; i < op.key_dim; ++i) memory[i] = decay * memory[i] + delta * k[i];
    output[v] = Dot(memory, q);
  }
  output = Normalize(output, op.norm);
  const Row z = ReadColumns(op, row, op.channels() + head * op.value_dim, op.value_dim);
  for (int v = 0; v < op.value_dim; ++v) output[v] *= Silu(z[v]);
  Write(op.output.data, op.output.type,
        static_cast<size_t>(row) * op.output.cols + head * op.value_dim, output);
}

}  // namespace

void ApplyLog(const DeltaNetOp& op, int block) {
  for (int head = 0; head < op.num_value_heads; ++head)
    Store(op, block, head, Load(op, block, head));
}

void Run(const DeltaNetOp& op) {
  for (const Segment& segment : std::span(op.batch.segments, op.batch.num_segments)) {
    for (int head = 0; head < op.num_value_heads; ++head) {
      HeadState state = Load(op, segment.from_state, head);
      for (int i = 0; i < segment.length; ++i) Step(op, segment.first_row + i, head, state);
      if (op.batch.writes_states()) Store(op, segment.to_state, head, state);
    }
  }
}

}  // namespace sluice::reference
