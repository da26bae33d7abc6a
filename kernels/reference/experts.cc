#include <algorithm>
#include <limits>

#include "kernels/reference/reference.h"
#include "kernels/reference/rows.h"

namespace sluice::reference {

void Run(const RouteOp& op) {
  ExpertChoice* choice = op.choices;
  for (int t = 0; t < op.logits.rows; ++t) {
    Row logits = ReadRow(op.logits, t);
    std::ranges::replace_if(
        logits, [](double x) { return std::isnan(x); }, -std::numeric_limits<double>::infinity());
    std::vector<int32_t> ranked(op.num_experts);
    std::iota(ranked.begin(), ranked.end(), 0);
    std::ranges::stable_sort(ranked, [&](int32_t a, int32_t b) { return logits[a] > logits[b]; });
    const auto mass = [&](int rank) { return std::exp(logits[ranked[rank]] - logits[ranked[0]]); };
    double total = 0;
    for (int rank = 0; rank < (op.normalize ? op.top_k : op.num_experts); ++rank)
      total += mass(rank);
    for (int rank = 0; rank < op.top_k; ++rank) {
      *choice++ = {ranked[rank], static_cast<float>(mass(rank) / total)};
    }
    if (op.logits.cols > op.num_experts) {
      *choice++ = {op.num_experts, static_cast<float>(Sigmoid(logits.back()))};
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
    if (tokens.empty()) continue;
    Weight gate_up = op.gate_up;
    Weight down = op.down;
    gate_up.data = op.records[expert];
    down.data = op.records[expert] + WeightBytes(gate_up);
    rows = Multiply(rows, gate_up);
    for (Row& row : rows) row = Gate(row);
    rows = Multiply(rows, down);
    for (size_t i = 0; i < tokens.size(); ++i) {
      for (int col = 0; col < down.rows; ++col) outputs[tokens[i]][col] += shares[i] * rows[i][col];
    }
  }
  for (int t = 0; t < op.input.rows; ++t) WriteRow(op.output, t, outputs[t]);
}

}  // namespace sluice::reference
