#pragma once

#include <optional>
#include <string>

#include "engine/layers/linear.h"

namespace sluice {

struct AttentionOptions {
  int num_heads = 0;
  int num_kv_heads = 0;
  int head_dim = 0;
  Rope rope;
  std::optional<float> scale;  // Of the scores, if not 1 / sqrt(head_dim).
  bool qkv_bias = false;
  bool output_bias = false;
  std::optional<NormStyle> qk_norm;
  bool value_norm = false;  // With qk_norm's epsilon, and no scale.
  bool gated = false;
  bool sinks = false;
  int window = 0;
  const char* value_projection = "v_proj";
  // Of an MTP layer. It can fill its cache without attending, and never sees position 0 there.
  bool drafts = false;
};

// Grouped-query attention over a paged KV cache. With a window it keeps only the pages inside it.
class Attention : public CachingLayer {
 public:
  Attention(ModelSource& source, const std::string& module, RmsNorm norm,
            const AttentionOptions& options);

  void Forward(const Pass& pass, Activations input, Activations sum) const override;
  // If it drafts.
  void WriteCache(const Pass& pass, Activations input) const override;

 private:
  AttentionOp Bind(const Pass& pass, const Linear& projection, Activations input) const;

  Linear qkv_;
  Linear kv_;
  AttentionOp attention_;
  Linear output_;
  CachePart cache_;
};

}  // namespace sluice
