#include <algorithm>
#include <span>

#include "kernels/reference/reference.h"
#include "kernels/reference/rows.h"

namespace sluice::reference {
namespace {

// Calls step(row, state) for each token, with its sequence's state of `size` numbers.
template <class Step>
void Scan(const Batch& batch, float* states, size_t size, const Step& step) {
  for (const Segment& segment : std::span(batch.segments, batch.num_segments)) {
    Row state = segment.from_state == kZeroState
                    ? Row(size)
                    : Read(states, FloatType::kF32, segment.from_state * size, size);
    for (int i = 0; i < segment.length; ++i) step(segment.first_row + i, state);
    if (batch.writes_states()) Write(states, FloatType::kF32, segment.to_state * size, state);
  }
}

Row LastColumns(const Activations& matrix, size_t row, int count) {
  return Read(matrix.data, matrix.type, (row + 1) * matrix.cols - count, count);
}

}  // namespace

void Run(const ConvOp& op) {
  const size_t channels = op.output.cols;
  Scan(op.batch, op.states, (kConvTaps - 1) * channels, [&](int row, Row& history) {
    const Row input = ReadRow(op.input, row);
    history.insert(history.end(), input.begin(), input.begin() + op.output.cols);
    Row output(channels);
    for (size_t i = 0; i < channels; ++i) {
      double sum = op.biases != nullptr ? op.biases[i] : 0;
      for (int j = 0; j < kConvTaps; ++j)
        sum += op.taps[i * kConvTaps + j] * history[j * channels + i];
      output[i] = Silu(sum);
    }
    history.erase(history.begin(), history.begin() + op.output.cols);
    WriteRow(op.output, row, output);
  });
}

void Run(const Mamba1Op& op) {
  constexpr int kDim = Mamba1Op::kStateDim;
  const size_t channels = op.x.cols;
  Scan(op.batch, op.states, kDim * channels, [&](int row, Row& state) {
    const Row x = ReadRow(op.x, row);
    const Row z = LastColumns(op.gates, row, op.x.cols);
    const Row steps = ReadRow(op.steps, row);
    const Row bc = ReadRow(op.bc, row);
    const Row b = Normalize({bc.begin(), bc.begin() + kDim}, op.b_norm);
    const Row c = Normalize({bc.begin() + kDim, bc.end()}, op.c_norm);
    Row output(channels);
    for (size_t i = 0; i < channels; ++i) {
      const double step = Softplus(steps[i] + op.dt_bias[i]);
      double sum = op.skips[i] * x[i];
      for (int n = 0; n < kDim; ++n) {
        double& cell = state[n * channels + i];
        const double rate = std::exp(static_cast<double>(op.a_log[i * kDim + n]));
        cell = std::exp(-rate * step) * cell + step * x[i] * b[n];
        sum += cell * c[n];
      }
      output[i] = sum * Silu(z[i]);
    }
    WriteRow(op.output, row, output);
  });
}

void Run(const Mamba2Op& op) {
  const size_t inner = op.output.cols;
  Scan(op.batch, op.states, inner * op.state_dim, [&](int row, Row& state) {
    const Row xbc = ReadRow(op.xbc, row);
    const Row z = LastColumns(op.gates, row, op.output.cols);
    const Row steps = ReadRow(op.steps, row);
    Row output(inner);
    for (size_t i = 0; i < inner; ++i) {
      const int head = static_cast<int>(i) / op.head_dim;
      const double step =
          std::clamp<double>(Softplus(steps[head] + op.dt_bias[head]), op.least_step, op.most_step);
      const double decay = std::exp(-std::exp(static_cast<double>(op.a_log[head])) * step);
      const double* b = &xbc[inner + head / (op.num_heads / op.num_groups) * op.state_dim];
      const double* c = b + op.num_groups * op.state_dim;
      double sum = op.skips[head] * xbc[i];
      for (int n = 0; n < op.state_dim; ++n) {
        double& cell = state[i * op.state_dim + n];
        cell = decay * cell + step * xbc[i] * b[n];
        sum += cell * c[n];
      }
      output[i] = sum * Silu(z[i]);
    }
    WriteRow(op.output, row, output);
  });
}

void Run(const KdaOp& op) {
  const size_t dim = op.head_dim;
  Scan(op.batch, op.states, op.width() * dim, [&](int row, Row& state) {
    for (int head = 0; head < op.num_heads; ++head) {
      const auto of_head = [&](const Activations& rows, int part) {
        return Read(rows.data, rows.type, row * rows.cols + part * op.width() + head * dim, dim);
      };
      const Row q = of_head(op.qkv, 0);
      const Row k = of_head(op.qkv, 1);
      const Row v = of_head(op.qkv, 2);
      const Row forget = of_head(op.forget, 0);
      const double q_length = std::sqrt((Dot(q, q) + KdaOp::kL2Epsilon) * op.head_dim);
      const double k_length = std::sqrt(Dot(k, k) + KdaOp::kL2Epsilon);
      const double beta = Sigmoid(ReadRow(op.betas, row)[head]);
      const double rate = std::exp(static_cast<double>(op.a_log[head]));
      Row decays(dim);
      for (size_t i = 0; i < dim; ++i)
        decays[i] =
            std::exp(op.lower_bound * Sigmoid(rate * (forget[i] + op.dt_bias[head * dim + i])));
      Row output(dim);
      for (size_t j = 0; j < dim; ++j) {
        double* cells = &state[(head * dim + j) * dim];
        double recalled = 0;
        for (size_t i = 0; i < dim; ++i) recalled += (cells[i] *= decays[i]) * k[i] / k_length;
        for (size_t i = 0; i < dim; ++i)
          output[j] += (cells[i] += beta * (v[j] - recalled) * k[i] / k_length) * q[i] / q_length;
      }
      output = Normalize(output, op.norm);
      const Row gates = of_head(op.gates, 0);
      for (size_t j = 0; j < dim; ++j) output[j] *= Sigmoid(gates[j]);
      Write(op.output.data, op.output.type, row * op.output.cols + head * dim, output);
    }
  });
}

void Run(const GroupNormOp& op) {
  const int size = std::min(op.group_size, op.values.cols);
  for (size_t row = 0; row < static_cast<size_t>(op.values.rows); ++row) {
    for (int first = 0; first < op.values.cols; first += size) {
      Row x = Read(op.values.data, op.values.type, row * op.values.cols + first, size);
      double mean = Dot(x, x) / op.group_size;
      if (op.stage == GroupNormOp::Stage::kMeasure) {
        Row means(op.means.cols);
        means[op.group] = mean;
        WriteRow(op.means, row, means);
        continue;
      }
      if (op.stage == GroupNormOp::Stage::kApply) mean = ReadRow(op.means, row)[op.group];
      for (int i = 0; i < size; ++i)
        x[i] *= op.norm.scale[first + i] / std::sqrt(mean + op.norm.epsilon);
      Write(op.values.data, op.values.type, row * op.values.cols + first, x);
    }
  }
}

}  // namespace sluice::reference
