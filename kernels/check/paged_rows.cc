#include "kernels/check/paged_rows.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace sluice {

PagedBatch::PagedBatch(Trial& trial, const std::vector<Continuation>& sequences) : trial_(trial) {
  std::vector<int32_t> span_of_row;
  for (const auto [position, length] : sequences) {
    spans_.push_back({static_cast<int32_t>(span_of_row.size()), length, position, 0, 0});
    span_of_row.insert(span_of_row.end(), length, static_cast<int32_t>(spans_.size() - 1));
  }
  Twin& spans = trial.Add("spans", spans_);
  Twin& rows = trial.Add("span_of_row", span_of_row);
  for (const Side side : {Side::kReference, Side::kDevice}) {
    batches_.at(static_cast<size_t>(side)) = {
        .num_tokens = static_cast<int>(span_of_row.size()),
        .num_spans = static_cast<int>(spans_.size()),
        .max_length = std::ranges::max(sequences, {}, &Continuation::length).length,
        .spans = spans.On<SequenceSpan>(side),
        .span_of_row = rows.On<int32_t>(side)};
  }
}

int PagedBatch::longest() const {
  int longest = 0;
  for (const SequenceSpan& span : spans_) longest = std::max(longest, span.position + span.length);
  return longest;
}

PagedBatch::Rows PagedBatch::AddRows(const std::string& name, int cols, int row_tokens, bool filled,
                                     bool whole) const {
  // GCC 12.2 miscompiles the signed form.
  const auto block_tokens = static_cast<int>(std::lcm<unsigned, unsigned>(kPageTokens, row_tokens));
  std::vector<SequenceSpan> spans = spans_;
  int count = 1;
  for (SequenceSpan& span : spans) {
    span.first_page = count;
    count += (span.position + span.length + block_tokens - 1) / block_tokens;
  }
  const std::vector<int32_t> blocks = trial_.random().Permutation(count);
  PagedRows view{nullptr, spans.data(), blocks.data(), block_tokens / row_tokens, cols};
  std::vector values(static_cast<size_t>(count) * view.block_rows * cols,
                     std::numeric_limits<float>::quiet_NaN());
  for (int span = 0; span < std::ssize(spans); ++span) {
    const int end = spans[span].position + (filled ? spans[span].length : 0);
    for (int row = 0; row < end / row_tokens; ++row) {
      std::ranges::transform(trial_.random().Bells(cols), &values[view.Offset(span, row)],
                             [&](float x) { return whole ? std::trunc(x) : x; });
    }
  }
  Twin& data = trial_.AddFloats(name, values, trial_.native());
  Twin& own_spans = trial_.Add(name + "' spans", spans);
  Twin& own_blocks = trial_.Add(name + "' blocks", blocks);
  const auto on = [&](Side side) {
    return PagedRows{data.On(side), own_spans.On<SequenceSpan>(side), own_blocks.On<int32_t>(side),
                     view.block_rows, cols};
  };
  return {data, {on(Side::kReference), on(Side::kDevice)}};
}

std::array<InterleavedRope, 2> PagedBatch::AddRope(int dim) const {
  std::vector<float> values(dim / 2);
  for (int i = 0; i < dim / 2; ++i)
    values[i] = std::pow(1e4F, static_cast<float>(-2 * i) / static_cast<float>(dim));
  Twin& frequencies = trial_.Add("frequencies", values);
  return {InterleavedRope{frequencies.On<float>(Side::kReference), dim},
          InterleavedRope{frequencies.On<float>(Side::kDevice), dim}};
}

}  // namespace sluice
