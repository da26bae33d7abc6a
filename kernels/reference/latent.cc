#include <algorithm>
#include <span>

#include "kernels/reference/reference.h"
#include "kernels/reference/rows.h"

namespace sluice::reference {
namespace {

Row Load(const PagedRows& rows, FloatType type, int span, int row) {
  return Read(rows.data, type, rows.Offset(span, row), rows.cols);
}

Row HeadOf(const Activations& rows, size_t row, size_t head, size_t dim) {
  return Read(rows.data, rows.type, row * rows.cols + head * dim, dim);
}

Row Rotate(Row x, const InterleavedRope& rope, int position) {
  for (int i = 0; i < rope.dim / 2; ++i) {
    const double angle = static_cast<float>(position) * rope.frequencies[i];
    double* pair = &x[x.size() - rope.dim + 2 * i];
    const double first = pair[0] * std::cos(angle) - pair[1] * std::sin(angle);
    pair[1] = pair[0] * std::sin(angle) + pair[1] * std::cos(angle);
    pair[0] = first;
  }
  return x;
}

std::vector<Row> RowsSeenBy(const LatentAttentionOp& op, int row) {
  const int span = op.batch.span_of_row[row];
  const int position = PositionOf(op.batch, row);
  const int pools = op.pool_tokens > 0 ? (position + 1) / op.pool_tokens : 0;
  const auto is_picked = [&](int pool) {
    if (op.picks == nullptr) return true;
    return std::ranges::count(std::span(op.picks + row * op.top_k, std::min(op.top_k, pools)),
                              pool) > 0;
  };
  std::vector<Row> seen;
  for (int token = op.first_position; token <= position; ++token) {
    const bool by_picks = op.picks != nullptr && op.pools.cols == 0;
    if (by_picks ? token >= pools * op.pool_tokens || is_picked(token / op.pool_tokens)
                 : op.window == 0 || position - token < op.window)
      seen.push_back(Load(op.tokens, op.queries.type, span, token));
  }
  for (int pool = 0; pool < pools && op.pools.cols > 0; ++pool) {
    if (is_picked(pool)) seen.push_back(Load(op.pools, op.queries.type, span, pool));
  }
  return seen;
}

}  // namespace

void Run(const StoreRowsOp& op) {
  for (int row = 0; row < op.batch.num_tokens; ++row) {
    Row x = Read(op.input.data, op.input.type, row * op.input.cols + op.first_col, op.rows.cols);
    Row normed(x.begin(), x.begin() + op.normed_cols);
    const double mean = std::reduce(normed.begin(), normed.end()) / op.normed_cols;
    for (double& value : normed) value -= op.bias != nullptr ? mean : 0;
    normed = Normalize(normed, op.norm);
    for (int i = 0; i < op.normed_cols; ++i)
      x[i] = normed[i] + (op.bias != nullptr ? op.bias[i] : 0);
    const int position = PositionOf(op.batch, row);
    Write(op.rows.data, op.input.type, op.rows.Offset(op.batch.span_of_row[row], position),
          Rotate(x, op.rope, position));
  }
}

void Run(const PoolOp& op, FloatType native) {
  const int cols = op.pools.cols;
  for (int row = 0; row < op.batch.num_tokens; ++row) {
    const int span = op.batch.span_of_row[row];
    const int end = PositionOf(op.batch, row) + 1;
    if (end % op.pool_tokens != 0) continue;
    const int first = end - op.pool_tokens;
    std::vector<Row> values(cols);
    std::vector<Row> gates(cols);
    for (int token = op.overlaps && first > 0 ? first - op.pool_tokens : first; token < end;
         ++token) {
      const Row stored = Load(op.tokens, native, span, token);
      for (int i = 0; i < cols; ++i) {
        const int col = op.overlaps && token >= first ? cols + i : i;
        values[i].push_back(stored[op.first_col + col]);
        gates[i].push_back(stored[op.first_col + op.width() + col] +
                           op.gate_bias[token % op.pool_tokens * op.width() + col]);
      }
    }
    Row pooled(cols);
    for (int i = 0; i < cols; ++i) pooled[i] = Dot(values[i], Softmax(gates[i]));
    Write(op.pools.data, native, op.pools.Offset(span, first / op.pool_tokens),
          Rotate(Normalize(pooled, op.norm), op.rope, first));
  }
}

Row IndexScores(const IndexOp& op, int row) {
  const int position = PositionOf(op.batch, row);
  const Row weights = ReadRow(op.weights, row);
  std::vector<Row> queries(op.num_heads);
  for (int head = 0; head < op.num_heads; ++head)
    queries[head] = Rotate(HeadOf(op.queries, row, head, op.keys.cols), op.rope, position);
  Row scores((position + 1) / op.pool_tokens);
  for (int pool = 0; pool < std::ssize(scores); ++pool) {
    const Row key = Load(op.keys, op.queries.type, op.batch.span_of_row[row], pool);
    for (int head = 0; head < op.num_heads; ++head)
      scores[pool] +=
          weights[weights.size() - op.num_heads + head] * std::max(Dot(queries[head], key), 0.0);
  }
  return scores;
}

void Run(const IndexOp& op) {
  for (int row = 0; row < op.batch.num_tokens; ++row) {
    const Row scores = IndexScores(op, row);
    std::vector<int32_t> ranked(scores.size());
    std::iota(ranked.begin(), ranked.end(), 0);
    std::ranges::stable_sort(ranked, [&](int32_t a, int32_t b) { return scores[a] > scores[b]; });
    ranked.resize(std::min<size_t>(ranked.size(), op.top_k));
    std::ranges::sort(ranked);
    std::ranges::copy(ranked, op.picks + row * op.top_k);
  }
}

void Run(const LatentAttentionOp& op) {
  const std::vector<float> ones(op.tokens.cols, 1);
  const RmsNorm norm{op.norms_queries ? ones.data() : nullptr, op.epsilon};
  for (int row = 0; row < op.batch.num_tokens; ++row) {
    const int position = PositionOf(op.batch, row);
    const std::vector<Row> seen = RowsSeenBy(op, row);
    for (int head = 0; head < op.num_heads; ++head) {
      const Row query =
          Rotate(Normalize(HeadOf(op.queries, row, head, op.tokens.cols), norm), op.rope, position);
      Row scores(seen.size());
      for (size_t i = 0; i < seen.size(); ++i) scores[i] = op.scale * Dot(query, seen[i]);
      if (op.sinks != nullptr) scores.push_back(op.sinks[head]);
      if (!scores.empty()) scores = Softmax(scores);
      Row output(op.value_dim);
      for (size_t i = 0; i < seen.size(); ++i) {
        for (int col = 0; col < op.value_dim; ++col) output[col] += scores[i] * seen[i][col];
      }
      Write(op.output.data, op.output.type, (row * op.num_heads + head) * output.size(),
            Rotate(output, op.rope, -position));
    }
  }
}

void Run(const GroupedLinearOp& op) {
  for (int group = 0; group < op.groups; ++group) {
    std::vector<Row> rows(op.input.rows);
    for (int row = 0; row < op.input.rows; ++row)
      rows[row] = HeadOf(op.input, row, group, op.weight.cols);
    rows = Multiply(rows, op.WeightOf(group));
    for (int row = 0; row < op.input.rows; ++row)
      Write(op.output.data, op.output.type, (row * op.groups + group) * rows[row].size(),
            rows[row]);
  }
}

}  // namespace sluice::reference
