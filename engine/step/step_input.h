// A step plan, laid out as the arrays that ops read.
#pragma once

#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "engine/memory/arena.h"
#include "kernels/ops/batch.h"
#include "kernels/ops/sampling.h"
#include "kernels/ops/tensor.h"
#include "proto/control.pb.h"
#include "proto/step.pb.h"

namespace sluice {

// The arrays of one step, at their largest. The host's copies and the device's are laid out alike,
// and `blocks` follows the small arrays, so that one copy carries a step.
struct StepArrays {
  // Every cache group has the same spans, but for where their blocks or segments start.
  struct Group {
    SequenceSpan* spans;
    Segment* segments;
  };

  StepArrays(Arena& arena, const proto::ModelLimits& limits);

  std::vector<Group> groups;
  int32_t* tokens;
  int32_t* span_of_row;
  int32_t* logit_rows;
  SampleRow* sample_rows;
  // For each pass of the MTP layer in turn, the spans that it drafts for.
  SequenceSpan* draft_spans;
  int32_t* draft_tokens;  // The first pass takes them as `tokens`. In the others, they index that.
  SampleRow* draft_rows;
  int32_t* own_numbers;  // 0, 1, 2 and so on.
  int64_t* counted;      // As in CountOp.
  int32_t* blocks;
  LogitBias* biases;
  SampleResult* results;
  uint32_t* masks;
};

// How much of the arrays a step fills.
struct StepCounts {
  Batch batch;                    // Without its pointers and its segments.
  std::vector<int> num_segments;  // By group.
  RowRange fp8_rows;              // As in LinearOp.
  int num_blocks = 0;
  int num_logit_rows = 0;
  bool shortlists_suffice = false;  // For all of those rows.
  int num_biases = 0;
  int num_masks = 0;
  int draft_spans = 0;  // In each pass.
  int draft_passes = 0;
  int num_counted = 0;
  std::vector<int> span_of_result;  // For each row of results, the span of the plan that gets it.
  int num_planned_spans = 0;
  std::vector<std::pair<int, int>> tiled_spans;  // Each one's index in the plan, and in the batch.
};

// What a slot's sequence asked for.
struct SlotSampling {
  SlotSampling() = default;
  SlotSampling(uint32_t slot, const proto::Sampling& sampling);

  SampleRow row;
  std::vector<LogitBias> biases;
};

// With `rounds_prompts`, the fp8_rows are those of prefills longer than this. Shorter ones would
// gain no time by it. So a row's rounding follows from its own request alone.
constexpr uint32_t kLongestExactPrefill = 256;

StepCounts WriteStep(const proto::StepPlan& plan, const proto::ModelLimits& limits,
                     const std::vector<SlotSampling>& slots, bool rounds_prompts,
                     const StepArrays& arrays);

// Turns the arrays of a `round` into those of its replay, which has the plan's kept spans.
StepCounts WriteReplay(const proto::StepPlan& plan, const proto::ModelLimits& limits,
                       const std::vector<SlotSampling>& slots, const StepCounts& round,
                       const StepArrays& arrays);

// What a plan calls the spare block of each pool: see BlockMemory.
constexpr int32_t kSpareBlock = -1;

// Adds decodes that write to the spare blocks, up to `num_spans`, to a step that has only decodes.
void PadStep(int num_spans, const proto::ModelLimits& limits, const StepArrays& arrays,
             StepCounts& counts);

// Both need the drafts among the `tokens`.
std::vector<int32_t> DraftsOfMaskedSpans(const StepArrays& arrays, const StepCounts& counts);
proto::StepResult ReadStep(const StepArrays& arrays, const StepCounts& counts);

// For a span that no scheduler has planned. `block` gives its sequence's block of that index in a
// group. Its state is block 0.
void AssignBlocks(proto::Span& span, const proto::ModelLimits& limits,
                  const std::function<int32_t(const proto::CacheGroup&, int index)>& block);

}  // namespace sluice
