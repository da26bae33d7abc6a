#include "engine/layers/mixture.h"

#include "common/error.h"
#include "engine/layers/gated_mlp.h"

namespace sluice {
namespace {

// Each expert's gate_up, then its down.
using Stacks = std::vector<Stack>;

void FindExpert(const ModelSource& source, const std::string& module, int inner, Stacks& stacks) {
  stacks.push_back(source.weights.Find(
      {{module + ".gate_proj", inner}, {module + ".up_proj", inner}}, source.hidden_size));
  stacks.push_back(source.weights.Find({{module + ".down_proj", source.hidden_size}}, inner));
}

Stacks FindRoutedExperts(const ModelSource& source, const std::string& module, int count) {
  const int inner = source.config.Size("moe_intermediate_size");
  const int hidden = source.hidden_size;
  const Checkpoint& checkpoint = source.weights.checkpoint();
  const StoredTensor* stacked = checkpoint.Find(module + ".gate_up_proj");
  Stacks stacks;
  for (int i = 0; i < count; ++i) {
    if (stacked == nullptr) {
      FindExpert(source, fmt::format("{}.{}", module, i), inner, stacks);
    } else {
      stacks.push_back({StoredLinear::Slice(*stacked, i, count, 2 * inner, hidden)});
      stacks.push_back(
          {StoredLinear::Slice(checkpoint.Get(module + ".down_proj"), i, count, hidden, inner)});
    }
  }
  return stacks;
}

// The experts are numbered from `first`.
ExpertsOp PlaceExperts(WeightLoader& weights, const Stacks& stacks, int first, int num_choices) {
  const WeightFormat format = weights.CommonFormat(stacks);
  ExpertsOp op{.num_choices = num_choices};
  std::vector<const std::byte*> records(first);
  for (size_t i = 0; i < stacks.size(); i += 2) {
    op.gate_up = weights.Matrix(stacks[i], format);
    op.down = weights.Matrix(stacks[i + 1], format);
    records.push_back(static_cast<const std::byte*>(op.gate_up.data));
  }
  op.gate_up.data = op.down.data = nullptr;
  op.records = weights.Constant(records);
  op.num_experts = static_cast<int>(records.size());
  return op;
}

RouteOp ReadRouting(const Config& config, bool normalize) {
  // transformers saves the published num_experts under another name.
  const char* key = config.Has("num_local_experts") ? "num_local_experts" : "num_experts";
  const RouteOp op{.num_experts = config.Size(key),
                   .top_k = config.Size("num_experts_per_tok", 8),
                   .normalize = normalize};
  if (op.num_experts >= kMaxExperts)
    config.Refuse(key, fmt::format("must be below {}", kMaxExperts));
  if (op.top_k >= kMaxChoices || op.top_k > op.num_experts) {
    config.Refuse("num_experts_per_tok",
                  fmt::format("must be below {}, and no more than the experts", kMaxChoices));
  }
  return op;
}

}  // namespace

Mixture::Mixture(ModelSource& source, const std::string& module, RmsNorm norm,
                 const MixtureOptions& options)
    : route_(ReadRouting(source.config, options.normalize)) {
  RequireSilu(source.config);
  WeightLoader& weights = source.weights;
  std::vector<Projection> router = {{module + ".gate", route_.num_experts}};
  Stacks routed = FindRoutedExperts(source, module + ".experts", route_.num_experts);
  Stacks shared;
  if (options.shared_expert) {
    router.push_back({module + ".shared_expert_gate", 1});
    FindExpert(source, module + ".shared_expert",
               source.config.Size("shared_expert_intermediate_size"), shared);
  }
  router_ = {.norm = norm, .weight = weights.Matrix(router, source.hidden_size)};

  const bool together = !shared.empty() &&
                        shared.back()[0].shape.cols == routed.back()[0].shape.cols &&
                        weights.CommonFormat(shared) == weights.CommonFormat(routed);
  if (together) routed.insert(routed.end(), shared.begin(), shared.end());
  groups_.push_back(PlaceExperts(weights, routed, 0, route_.top_k + (together ? 1 : 0)));
  if (!shared.empty() && !together)
    groups_.push_back(PlaceExperts(weights, shared, route_.num_experts, 1));
}

void Mixture::Forward(const Pass& pass, Activations residual) const {
  const int stride = route_.top_k + router_.weight.rows - route_.num_experts;
  RouteOp route = route_;
  route.logits = pass.Temporary(residual.rows, router_.weight.rows, FloatType::kF32);
  route.choices = pass.workspace.Take<ExpertChoice>(static_cast<size_t>(residual.rows) * stride);
  pass.Linear(router_, residual, route.logits);
  pass.Run(route);

  // Every group must read the residual as it is now.
  Activations input = residual;
  if (groups_.size() > 1) {
    input = pass.Temporary(residual.rows, residual.cols, FloatType::kF32);
    pass.Run(GatherOp{.input = residual, .output = input});
  }
  const ExpertChoice* choices = route.choices;
  for (ExpertsOp experts : groups_) {
    experts.input = input;
    experts.norm = router_.norm;
    experts.choices = choices;
    experts.choice_stride = stride;
    experts.output = residual;
    pass.Run(experts);
    choices += experts.num_choices;
  }
}

}  // namespace sluice
