#pragma once

#include <optional>
#include <string>

#include "engine/layers/layer.h"

namespace sluice {

struct AttentionOptions {
  int num_heads = 0;
  int num_kv_heads = 0;
  int head_dim = 0;
  Rope rope;
  std::optional<float> scale;  // Of the scores, if not 1 / sqrt(head_dim).
  bool qkv_bias = false;
  bool output_bias = false;
  bool qk_norm = false;
  bool gated = false;
  bool sinks = false;
  int window = 0;
};

// What a family takes where config.json is silent.
struct AttentionDefaults {
  int head_dim = 0;         // 0: a head's share of the hidden size.
  double rotary_share = 1;  // 0: the family has no rope, whatever config.json says.
};

// The heads and the rope that config.json gives.
AttentionOptions ReadAttentionOptions(const ModelSource& source,
                                      const AttentionDefaults& defaults = {});
int ReadSlidingWindow(const Config& config);

// Grouped-query attention over the paged KV cache.
class Attention : public Layer {
 public:
  Attention(ModelSource& source, const std::string& module, RmsNorm norm,
            const AttentionOptions& options);

  void Forward(const Pass& pass, Activations residual, Activations sum) const override;

 private:
  LinearOp qkv_;
  AttentionOp attention_;
  LinearOp output_;
  CacheKind cache_ = kKvCache;
  size_t cache_part_ = 0;
};

}  // namespace sluice
