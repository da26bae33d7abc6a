#pragma once

#include <optional>
#include <string>

#include "engine/layers/grouped_linear.h"
#include "engine/layers/latent_cache.h"

namespace sluice {

struct CompressedAttentionOptions {
  int num_heads = 0;
  int head_dim = 0;
  int query_rank = 0;
  int output_groups = 0;
  int output_rank = 0;  // Of a group.
  int window = 0;
  InterleavedRope rope;
  int pool_tokens = 0;                    // 0 if it sees only its window.
  std::optional<IndexerOptions> indexer;  // With one, pools overlap.
  const char* key_norm = "kv_norm";       // A module.
  bool drafts = false;                    // As in AttentionOptions. It then has no pools.
};

// DeepSeek's attention: one softmax over a window of tokens and over pools of all before.
class CompressedAttention : public CachingLayer {
 public:
  CompressedAttention(ModelSource& source, const std::string& module, RmsNorm norm,
                      const CompressedAttentionOptions& options);

  void Forward(const Pass& pass, Activations input, Activations sum) const override;
  void WriteCache(const Pass& pass, Activations input) const override;

 private:
  Linear low_rank_;
  Linear queries_;
  Linear keys_;
  StoreRowsOp store_;
  RowCache window_;
  Linear to_pool_;  // What the compressor takes, and then what the indexer does.
  std::optional<Compressor> compressor_;
  std::optional<Indexer> indexer_;
  LatentAttentionOp attention_;
  GroupedLinear to_groups_;
  Linear output_;
};

}  // namespace sluice
