#include <algorithm>

#include "kernels/reference/reference.h"
#include "kernels/reference/rows.h"

namespace sluice::reference {
namespace {

constexpr int kStreams = HyperConnectionOp::kStreams;

Row Joined(const HyperConnectionOp& op, int token) {
  const int hidden = op.hidden_size();
  Row streams = ReadRow(op.streams, token);
  if (op.join == HyperConnectionOp::Join::kNone) return streams;
  const Row branch = ReadRow(op.branch, token);
  WriteRow(op.branch, token, Row(hidden));
  Row joined(streams.size());
  for (int at = 0; at < op.streams.cols; ++at) {
    const int j = at / hidden;
    const int col = at % hidden;
    if (op.join == HyperConnectionOp::Join::kAdd) {
      joined[at] = streams[at] + branch[col];
      continue;
    }
    const float* post = op.coefficients + token * HyperConnectionOp::kCoefficients;
    joined[at] = post[j] * branch[col];
    for (int i = 0; i < kStreams; ++i)
      joined[at] += post[kStreams * (1 + i) + j] * streams[i * hidden + col];
  }
  return joined;
}

// From all the mixes, scaled and biased.
Row CoefficientsOf(const HyperConnectionOp& op, const Row& mixes) {
  Row coefficients(kStreams);
  for (int i = 0; i < kStreams; ++i) {
    coefficients[i] = 2 * Sigmoid(mixes[kStreams + i]);
    const double* logits = &mixes[kStreams * (2 + i)];
    for (const double share : Softmax({logits, logits + kStreams}))
      coefficients.push_back(share + op.epsilon);
  }
  for (int turn = 1; turn < 2 * op.iterations; ++turn) {
    const int along = turn % 2 == 0 ? 1 : kStreams;
    for (int line = 0; line < kStreams; ++line) {
      double* first = &coefficients[kStreams + line * (kStreams / along)];
      double total = op.epsilon;
      for (int i = 0; i < kStreams; ++i) total += first[i * along];
      for (int i = 0; i < kStreams; ++i) first[i * along] /= total;
    }
  }
  return coefficients;
}

}  // namespace

void Run(const HyperConnectionOp& op) {
  const int hidden = op.hidden_size();
  for (int token = 0; token < op.streams.rows; ++token) {
    const Row streams = Joined(op, token);
    WriteRow(op.streams, token, streams);
    if (op.output.data == nullptr) continue;
    const double root = std::sqrt(Dot(streams, streams) / op.streams.cols + op.norm_epsilon);
    Row mixes(op.num_mixes);
    for (int i = 0; i < op.num_mixes; ++i) {
      const Row weights = Read(op.projection, FloatType::kF32, i * streams.size(), streams.size());
      mixes[i] = Dot(weights, streams) / root * op.scales[std::min(i / kStreams, 2)] + op.biases[i];
    }
    Row output(hidden);
    for (int i = 0; i < kStreams; ++i) {
      const double pre = op.num_mixes > 0 ? Sigmoid(mixes[i]) + op.epsilon : 1.0 / kStreams;
      for (int col = 0; col < hidden; ++col) output[col] += pre * streams[i * hidden + col];
    }
    WriteRow(op.output, token, output);
    if (op.num_mixes == HyperConnectionOp::kMixes)
      Write(op.coefficients, FloatType::kF32, token * HyperConnectionOp::kCoefficients,
            CoefficientsOf(op, mixes));
  }
}

void Run(const AttentionResidualOp& op) {
  const size_t cols = op.sum.cols;
  const Row query(op.query, op.query + cols);
  for (int token = 0; token < op.sum.rows; ++token) {
    std::vector<Row> sums;
    Row scores;
    for (int block = 0; block <= op.num_blocks; ++block) {
      sums.push_back(Read(op.RowOf(block, token), FloatType::kF32, 0, cols));
      scores.push_back(Dot(query, Normalize(sums.back(), op.norm)));
    }
    scores = Softmax(scores);
    Row output(cols);
    for (size_t block = 0; block < sums.size(); ++block) {
      for (size_t col = 0; col < cols; ++col) output[col] += scores[block] * sums[block][col];
    }
    WriteRow(op.output, token, output);
    if (!op.ends_block) continue;
    Write(op.blocks, FloatType::kF32, (op.num_blocks * op.sum.rows + token) * cols, sums.back());
    WriteRow(op.sum, token, Row(cols));
  }
}

}  // namespace sluice::reference
