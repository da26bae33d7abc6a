#include "engine/layers/moe.h"

#include <tuple>

namespace sluice {
namespace {

bool HaveOneLayout(const ExpertsOp& a, const ExpertsOp& b) {
  const auto alike = [&](Weight ExpertsOp::* matrix) {
    const auto facts = [](const Weight& one) {
      return std::tuple(one.format, one.rows, one.cols, one.group);
    };
    return facts(a.*matrix) == facts(b.*matrix);
  };
  return alike(&ExpertsOp::gate_up) && alike(&ExpertsOp::up) && alike(&ExpertsOp::down);
}

// Leaves this rank's experts, or its parts of all, and returns their numbers.
Slice Divide(const ModelSource& source, std::vector<StoredExpert>& routed,
             std::vector<StoredExpert>& shared) {
  const Shard& shard = source.shard;
  const auto count = static_cast<int>(routed.size());
  if (!shard.whole_experts) {
    for (std::vector<StoredExpert>* experts : {&routed, &shared}) {
      if (experts->empty()) continue;
      const Slice inner = InnerSlice(shard, experts->front().down.front());
      for (StoredExpert& expert : *experts) expert = expert.Part(inner);
    }
    return count;
  }
  for (const std::vector<StoredExpert>* experts : {&routed, &shared}) {
    for (const StoredExpert& expert : *experts) source.weights.Skip(expert);
  }
  const Slice own = shard.Equal(count, "experts");
  routed = {routed.begin() + own.first, routed.begin() + own.end()};
  // The ranks take turns with the shared ones.
  if (std::ssize(source.experts.layers) % shard.size != shard.rank) shared.clear();
  return own;
}

}  // namespace

Moe::Moe(ModelSource& source, const std::string& module, RmsNorm norm, const MoeOptions& options)
    : route_(options.routing) {
  WeightLoader& weights = source.weights;
  const int hidden = options.latent_size > 0 ? options.latent_size : source.hidden_size;
  std::vector<Projection> router = {{module + "." + options.router, route_.num_experts}};
  std::vector<StoredExpert> routed =
      options.find_experts(weights.checkpoint(), module + "." + options.experts, route_.num_experts,
                           {hidden, options.inner_size});
  std::vector<StoredExpert> shared;
  if (route_.num_shared() > 0) {
    router.push_back({module + "." + options.shared_router, 1});
    shared.push_back(FindExpert(weights.checkpoint(), module + "." + options.shared_expert,
                                {hidden, options.shared_inner_size}));
  }
  router_ = Linear::Input(source, router, options.router_norm.value_or(norm), options.router_bias);

  const Slice own = Divide(source, routed, shared);
  const bool together =
      !shared.empty() && HaveOneLayout(weights.ExpertLayout(shared), weights.ExpertLayout(routed));
  const ExpertsOp op{.norm = norm, .num_choices = route_.top_k, .activation = options.activation};
  groups_.emplace_back(source, op, routed, own, std::span(shared).first(together ? 1 : 0));
  if (!shared.empty() && !together)
    groups_.emplace_back(source, op, shared.front(), route_.num_experts);
}

void Moe::Forward(const Pass& pass, Activations input, Activations sum) const {
  Forward(pass, input, input, sum);
}

void Moe::Forward(const Pass& pass, Activations routed, Activations input, Activations sum) const {
  const int stride = route_.num_choices();
  RouteOp route = route_;
  route.logits = pass.Temporary(input.rows, router_.rows(), FloatType::kF32);
  route.choices = pass.workspace.Take<ExpertChoice>(static_cast<size_t>(input.rows) * stride);
  route.tokens = pass.tokens;
  route.latest_tokens = pass.latest_tokens;
  router_.Forward(pass, routed, route.logits);

  groups_.front().Forward(pass, route, input, sum, groups_.size() > 1 ? &groups_.back() : nullptr);
}

}  // namespace sluice
