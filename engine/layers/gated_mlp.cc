#include "engine/layers/gated_mlp.h"

#include <glog/logging.h>

#include <algorithm>

namespace sluice {
namespace {

// How many experts an offloaded MLP becomes. With several, the CPU computes some while PCIe brings
// the others. All layers and all ranks must have as many.
int CountParts(const ModelSource& source, const StoredLinear& down) {
  constexpr int kParts = 4;
  constexpr int kLeastUnits = 2048;
  if (source.experts.per_layer > 0) return source.experts.per_layer;
  const int parts = kParts * source.shard.size;
  const bool divides = down.shape.cols % (parts * std::max(down.col_block(), kFp8BlockSize)) == 0;
  return divides && down.shape.cols >= parts * kLeastUnits ? kParts : 1;
}

}  // namespace

GatedMlp::GatedMlp(ModelSource& source, const std::string& module, RmsNorm norm,
                   const MlpOptions& options) {
  WeightLoader& weights = source.weights;
  const StoredExpert whole =
      FindExpert(weights.checkpoint(), module, {source.hidden_size, options.inner_size});
  const Slice inner = InnerSlice(source.shard, whole.down.front());
  if (source.offload == Offload::kMlps && !options.bias) {
    const int count = CountParts(source, whole.down.front());
    CHECK_EQ(inner.size % count, 0);
    const int size = inner.size / count;
    std::vector<StoredExpert> parts;
    std::vector<ExpertChoice> choices;
    for (int i = 0; i < count; ++i) {
      parts.push_back(whole.Part({inner.whole, inner.first + i * size, size}));
      choices.push_back({i, 1});
    }
    experts_.emplace(
        source, ExpertsOp{.norm = norm, .num_choices = count, .activation = options.activation},
        parts, count, std::span<const StoredExpert>());
    choices_ = weights.Constant(choices);
    return;
  }
  LinearOp gate_up{
      .norm = norm, .result = LinearOp::Result::kGated, .activation = options.activation};
  LinearOp down{.result = LinearOp::Result::kAdd};
  if (options.bias) {
    gate_up.bias = weights.Biases({{module + ".gate_proj", inner}, {module + ".up_proj", inner}});
    if (source.shard.rank == 0)
      down.bias = weights.Biases({{module + ".down_proj", source.hidden_size}});
  }
  const StoredExpert own = whole.Part(inner);
  gate_up_ = {weights.Matrices(own.gate_up), gate_up};
  down_ = {weights.Matrices(own.down), down};
}

void GatedMlp::Forward(const Pass& pass, Activations input, Activations sum) const {
  if (experts_) return experts_->Forward(pass, input, choices_, /*choice_stride=*/0, sum);
  const Activations inner = pass.Temporary(down_.cols());
  gate_up_.Forward(pass, input, inner);
  down_.Forward(pass, inner, sum);
}

void GatedMlp::ForwardBeside(const Layer& other, const Pass& pass, Activations input,
                             Activations sum) const {
  CHECK(!experts_);
  const Activations inner = pass.Temporary(down_.cols());
  gate_up_.Forward(pass, input, inner);
  other.Forward(pass, input, sum);
  down_.Forward(pass, inner, sum);
}

}  // namespace sluice
