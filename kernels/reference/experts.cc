#include <algorithm>
#include <limits>

#include "kernels/reference/reference.h"
#include "kernels/reference/rows.h"

namespace sluice::reference {
namespace {

void AddBias(std::vector<Row>& rows, const std::byte* bias) {
  for (Row& row : rows) {
    const Row added = Read(bias, FloatType::kF32, 0, row.size());
    for (size_t i = 0; i < row.size(); ++i) row[i] += added[i];
  }
}

std::vector<Row> ApplyExpert(const ExpertsOp& op, const std::byte* record, std::vector<Row> rows) {
  const std::vector<Row> ups = Multiply(rows, op.up.At(record + op.up_offset()));
  rows = Multiply(rows, op.gate_up.At(record));
  for (size_t i = 0; i < rows.size(); ++i)
    rows[i].insert(rows[i].end(), ups[i].begin(), ups[i].end());
  if (op.biased) AddBias(rows, record + op.gate_up_bias_offset());
  for (Row& row : rows) row = Activate(op.activation, row);
  rows = Multiply(rows, op.down.At(record + op.down_offset()));
  if (op.biased) AddBias(rows, record + op.down_bias_offset());
  return rows;
}

double ScoreOf(const RouteOp& op, double logit) {
  if (op.is_softmax()) return logit;
  return op.scoring == RouteOp::Scoring::kSigmoid ? Sigmoid(logit) : std::sqrt(Softplus(logit));
}

std::vector<int32_t> RankExperts(const RouteOp& op, const Row& logits, int token) {
  if (op.fixed_experts != nullptr)
    return {op.FixedExpertsOf(token), op.FixedExpertsOf(token) + op.top_k};
  Row keys(op.num_experts);
  for (int i = 0; i < op.num_experts; ++i) {
    keys[i] = ScoreOf(op, logits[i]) + (op.choice_bias != nullptr ? op.choice_bias[i] : 0);
    if (std::isnan(keys[i])) keys[i] = -std::numeric_limits<double>::infinity();
  }
  std::vector<int32_t> ranked(op.num_experts);
  std::iota(ranked.begin(), ranked.end(), 0);
  std::ranges::stable_sort(ranked, [&](int32_t a, int32_t b) { return keys[a] > keys[b]; });
  return ranked;
}

}  // namespace

void Run(const RouteOp& op) {
  ExpertChoice* choice = op.choices;
  for (int t = 0; t < op.logits.rows; ++t) {
    const Row logits = ReadRow(op.logits, t);
    const std::vector<int32_t> ranked = RankExperts(op, logits, t);
    const auto mass = [&](int rank) {
      const double logit = logits[ranked[rank]];
      return op.is_softmax() ? std::exp(logit - logits[ranked[0]]) : ScoreOf(op, logit);
    };
    double total = RouteOp::kLeastTotal;
    const bool over_all = op.scoring == RouteOp::Scoring::kSoftmaxOverAll;
    for (int rank = 0; rank < (over_all ? op.num_experts : op.top_k); ++rank) total += mass(rank);
    for (int rank = 0; rank < op.top_k; ++rank) {
      const double scale = op.expert_scales != nullptr ? op.expert_scales[ranked[rank]] : 1;
      *choice++ = {ranked[rank], static_cast<float>(mass(rank) / total * scale * op.scale)};
    }
    if (op.shared == RouteOp::SharedExpert::kSigmoidGated) {
      *choice++ = {op.num_experts, static_cast<float>(Sigmoid(logits[op.num_experts]))};
    }
  }
}

// Expert by expert, so that each is decoded once.
void Run(const ExpertsOp& op) {
  std::vector<Row> outputs(op.input.rows);
  for (int t = 0; t < op.input.rows; ++t) outputs[t] = ReadRow(op.output, t);
  for (int expert = 0; expert < op.num_experts; ++expert) {
    std::vector<int> tokens;
    Row shares;
    std::vector<Row> rows;
    for (int t = 0; t < op.input.rows; ++t) {
      for (int i = 0; i < op.num_choices; ++i) {
        const ExpertChoice& choice = op.choices[t * op.choice_stride + i];
        if (choice.expert != expert) continue;
        tokens.push_back(t);
        shares.push_back(choice.weight);
        rows.push_back(Normalize(ReadRow(op.input, t), op.norm));
      }
    }
    if (tokens.empty() || op.records[expert] == nullptr) continue;
    rows = ApplyExpert(op, op.records[expert], std::move(rows));
    for (size_t i = 0; i < tokens.size(); ++i) {
      for (int col = 0; col < op.down.rows; ++col)
        outputs[tokens[i]][col] += shares[i] * rows[i][col];
    }
  }
  for (int t = 0; t < op.input.rows; ++t) WriteRow(op.output, t, outputs[t]);
}

}  // namespace sluice::reference
