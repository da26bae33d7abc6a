#include "engine/layers/expert_group.h"

#include <algorithm>

#include "kernels/ops/fused.h"

namespace sluice {
namespace {

// From this many choices for each expert on, nearly all are needed, so that fetching need not wait
// for the router.
constexpr int kChoicesToPrefetch = 32;

ExpertsOp WithLayout(ExpertsOp op, const ExpertsOp& layout) {
  op.gate_up = layout.gate_up;
  op.up = layout.up;
  op.down = layout.down;
  op.biased = layout.biased;
  return op;
}

}  // namespace

ExpertGroup::ExpertGroup(ModelSource& source, const ExpertsOp& op,
                         std::span<const StoredExpert> routed, Slice numbers,
                         std::span<const StoredExpert> shared)
    : op_(WithLayout(op, source.weights.ExpertLayout(routed))) {
  WeightLoader& weights = source.weights;
  ExpertCatalogue& catalogue = source.experts;
  op_.num_experts = numbers.whole;
  catalogue.first_expert = numbers.first;
  catalogue.per_layer = numbers.size;
  catalogue.layers.push_back(op_);

  const std::byte* shared_record = shared.empty() ? nullptr : weights.Expert(shared.front(), op_);
  if (source.offload == Offload::kNothing) {
    std::vector<const std::byte*> records(numbers.first);
    for (const StoredExpert& expert : routed) records.push_back(weights.Expert(expert, op_));
    records.resize(numbers.whole);
    if (!shared.empty()) records.push_back(shared_record);
    op_.records = weights.Constant(records);
  } else {
    std::byte* const anywhere = Arena().Take(0);
    for (const StoredExpert& expert : routed)
      catalogue.records.emplace_back(weights.ExpertTransfers(expert, op_, anywhere), anywhere);
    place_ = {.layer = static_cast<int>(catalogue.layers.size()) - 1,
              .top_k = op_.num_choices,
              .shared_record = shared_record};
  }
  op_.num_experts += static_cast<int>(shared.size());
  op_.num_choices += static_cast<int>(shared.size());
}

ExpertGroup::ExpertGroup(ModelSource& source, const ExpertsOp& op, const StoredExpert& shared,
                         int number)
    : op_(WithLayout(op, source.weights.ExpertLayout({&shared, 1}))) {
  std::vector<const std::byte*> records(number);
  records.push_back(source.weights.Expert(shared, op_));
  op_.records = source.weights.Constant(records);
  op_.num_experts = number + 1;
  op_.num_choices = 1;
}

ExpertsOp ExpertGroup::Bind(Activations input, const ExpertChoice* choices, int choice_stride,
                            Activations output) const {
  ExpertsOp experts = op_;
  experts.input = input;
  experts.choices = choices;
  experts.choice_stride = choice_stride;
  experts.output = output;
  return experts;
}

void ExpertGroup::Forward(const Pass& pass, const RouteOp& route, Activations input,
                          Activations output, const ExpertGroup* shared) const {
  const int stride = route.num_choices();
  RoutedExpertsOp op{route, Bind(input, route.choices, stride, output)};
  if (shared != nullptr) {
    const Activations unchanged =
        output.data == input.data ? pass.Temporary(input.rows, input.cols, input.type) : input;
    op.shared = shared->Bind(unchanged, route.choices + route.top_k, stride, output);
  }
  if (!place_) return pass.Emit(op);
  ForEachSimpleOp(op, [&](const auto& simple) {
    if (static_cast<const void*>(&simple) != &op.experts) return pass.Emit(simple);
    Forward(pass, input, route.choices, stride, output);
  });
}

void ExpertGroup::Forward(const Pass& pass, Activations input, const ExpertChoice* choices,
                          int choice_stride, Activations output) const {
  ExpertsOp experts = Bind(input, choices, choice_stride, output);
  if (!place_) return pass.Emit(experts);

  const ExpertCache& cache = pass.caches.experts;
  const Batch& batch = pass.batches.front();
  const bool prefetches =
      batch.mode == Batch::Mode::kWhole && batch.num_decodes < batch.num_spans &&
      input.rows > ExpertCache::kMaxSplitTokens &&
      input.rows * place_->top_k >= kChoicesToPrefetch * (cache.num_experts + cache.num_foreign);
  const int most = pass.caches.max_place_tokens > 0 ? pass.caches.max_place_tokens : input.rows;
  for (int first = 0; first < input.rows; first += most) {
    const auto rows_of = [&](const Activations& all) {
      return Activations{static_cast<float*>(all.data) + static_cast<size_t>(first) * all.cols,
                         all.type, std::min(most, all.rows - first), all.cols};
    };
    experts.input = rows_of(input);
    experts.output = rows_of(output);
    experts.choices = choices + first * choice_stride;
    ForwardThroughCache(pass, experts, prefetches && most >= input.rows);
  }
}

void ExpertGroup::ForwardThroughCache(const Pass& pass, ExpertsOp experts, bool prefetches) const {
  const Arena::Scope scope(pass.workspace);
  const ExpertCache& cache = pass.caches.experts;
  PlaceOp place = *place_;
  place.cache = cache;
  place.input = experts.input;
  place.choices = experts.choices;
  place.choice_stride = experts.choice_stride;
  experts.records = place.records = pass.workspace.Take<const std::byte*>(op_.num_experts);
  place.was_prefetched = prefetches && place.layer > 0;
  place.prefetches_next = prefetches && place.layer + 1 < cache.num_layers;
  place.slot_bytes = pass.caches.SlotBytesOf(place.layer);
  if (place.prefetches_next) place.next_slot_bytes = pass.caches.SlotBytesOf(place.layer + 1);
  pass.Emit(place);
  pass.Emit(experts);
  if (cache.mailbox != nullptr) pass.Emit(JoinOp{cache, experts.output, pass.caches.join_slices});
}

}  // namespace sluice
