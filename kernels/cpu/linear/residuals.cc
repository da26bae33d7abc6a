// The ops of kernels/ops/residuals.h. A task takes a token.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>

#include "kernels/cpu/linear/small_product.h"

namespace sluice::cpu {
namespace {

constexpr int kStreams = HyperConnectionOp::kStreams;

float Sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

float InverseRms(const SimdKernels& kernels, const float* x, int size, float epsilon) {
  float squares = 0;
  SmallProduct{{x, WeightFormat::kF32, 1, size}, x, 1, &squares}.Run(kernels);
  return 1 / std::sqrt(squares / static_cast<float>(size) + epsilon);
}

void Softmax(std::span<float> values) {
  const float best = std::ranges::max(values);
  float total = 0;
  for (float& value : values) total += value = std::exp(value - best);
  for (float& value : values) value /= total;
}

void Join(const HyperConnectionOp& op, int token) {
  const int hidden = op.hidden_size();
  std::array<float, HyperConnectionOp::kCoefficients> coefficients = {1, 1, 1, 1};
  for (int i = 0; i < kStreams; ++i) coefficients[kStreams * (1 + i) + i] = 1;
  if (op.join == HyperConnectionOp::Join::kMix)
    std::copy_n(op.coefficients + token * coefficients.size(), coefficients.size(),
                coefficients.begin());
  float* streams = RowOf(op.streams, token);
  float* branch = RowOf(op.branch, token);
  for (int col = 0; col < hidden; ++col) {
    std::array<float, kStreams> joined;
    for (int j = 0; j < kStreams; ++j) joined[j] = coefficients[j] * branch[col];
    for (int i = 0; i < kStreams; ++i) {
      for (int j = 0; j < kStreams; ++j)
        joined[j] += coefficients[kStreams * (1 + i) + j] * streams[i * hidden + col];
    }
    for (int j = 0; j < kStreams; ++j) streams[j * hidden + col] = joined[j];
    branch[col] = 0;
  }
}

// Turns the mixes after pre into post and C.
void Balance(const HyperConnectionOp& op, std::span<float> coefficients) {
  const std::span matrix = coefficients.subspan(kStreams);
  for (int i = 0; i < kStreams; ++i) {
    coefficients[i] = 2 * Sigmoid(coefficients[i]);
    Softmax(matrix.subspan(i * kStreams, kStreams));
  }
  for (float& value : matrix) value += op.epsilon;
  for (int turn = 1; turn < 2 * op.iterations; ++turn) {
    const auto line_of = [&](size_t at) { return turn % 2 == 0 ? at / kStreams : at % kStreams; };
    std::array<float, kStreams> totals{};
    for (size_t at = 0; at < matrix.size(); ++at) totals[line_of(at)] += matrix[at];
    for (size_t at = 0; at < matrix.size(); ++at) matrix[at] /= totals[line_of(at)] + op.epsilon;
  }
}

void Mix(const SimdKernels& kernels, const HyperConnectionOp& op, int token) {
  const int hidden = op.hidden_size();
  const float* streams = RowOf(op.streams, token);
  std::array<float, HyperConnectionOp::kMixes> mixes{};
  SmallProduct{
      {op.projection, WeightFormat::kF32, op.num_mixes, op.streams.cols}, streams, 1, mixes.data()}
      .Run(kernels);
  const float inverse = InverseRms(kernels, streams, op.streams.cols, op.norm_epsilon);
  for (int i = 0; i < op.num_mixes; ++i)
    mixes[i] = mixes[i] * inverse * op.scales[std::min(i / kStreams, 2)] + op.biases[i];
  float* output = RowOf(op.output, token);
  std::fill_n(output, hidden, 0);
  for (int i = 0; i < kStreams; ++i) {
    const float pre = op.num_mixes > 0 ? Sigmoid(mixes[i]) + op.epsilon : 1.0F / kStreams;
    kernels.add_scaled(streams + i * hidden, hidden, pre, output);
  }
  if (op.num_mixes < HyperConnectionOp::kMixes) return;
  const std::span coefficients = std::span(mixes).subspan(kStreams);
  Balance(op, coefficients);
  std::ranges::copy(coefficients, op.coefficients + token * coefficients.size());
}

}  // namespace

void Run(const Cores& cores, const HyperConnectionOp& op, std::byte* /*scratch*/) {
  cores.pool.For(op.streams.rows, [&](int token, int /*thread*/) {
    if (op.join != HyperConnectionOp::Join::kNone) Join(op, token);
    if (op.output.data != nullptr) Mix(cores.kernels, op, token);
  });
}

void Run(const Cores& cores, const AttentionResidualOp& op, std::byte* /*scratch*/) {
  const int cols = op.sum.cols;
  cores.pool.For(op.sum.rows, [&](size_t token, int /*thread*/) {
    float* output = RowOf(op.output, token);
    std::array<float, AttentionResidualOp::kMaxBlocks + 1> weights;
    for (int block = 0; block <= op.num_blocks; ++block) {
      cores.kernels.normalize(op.RowOf(block, token), cols, op.norm, output);
      SmallProduct{{op.query, WeightFormat::kF32, 1, cols}, output, 1, &weights[block]}.Run(
          cores.kernels);
    }
    Softmax(std::span(weights).first(op.num_blocks + 1));
    std::fill_n(output, cols, 0);
    for (int block = 0; block <= op.num_blocks; ++block)
      cores.kernels.add_scaled(op.RowOf(block, token), cols, weights[block], output);
    if (!op.ends_block) return;
    std::copy_n(RowOf(op.sum, token), cols,
                op.blocks + (op.num_blocks * op.sum.rows + token) * cols);
    std::fill_n(RowOf(op.sum, token), cols, 0);
  });
}

}  // namespace sluice::cpu
