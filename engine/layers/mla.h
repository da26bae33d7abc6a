#pragma once

#include <optional>
#include <string>

#include "engine/layers/grouped_linear.h"
#include "engine/layers/latent_cache.h"

namespace sluice {

struct MlaOptions {
  int num_heads = 0;
  int query_rank = 0;
  int latent_dim = 0;
  int key_dim = 0;
  int shared_key_dim = 0;  // Cached beside the latent, and in every head's key as it is.
  int value_dim = 0;
  NormStyle inner_norms;
  bool gated = false;
  std::optional<IndexerOptions> indexer;
  int pool_tokens = 0;  // The indexer's. They divide a page.
  bool drafts = false;  // As in AttentionOptions.
};

// Multi-head latent attention, with no rope. The projections of keys and values move to the queries
// and the outputs, so that only the latent is cached.
class Mla : public CachingLayer {
 public:
  Mla(ModelSource& source, const std::string& module, RmsNorm norm, const MlaOptions& options);

  void Forward(const Pass& pass, Activations input, Activations sum) const override;
  void WriteCache(const Pass& pass, Activations input) const override;

 private:
  Linear low_rank_;
  Linear queries_;
  Linear latent_;  // And beside it, what the indexer takes.
  StoreRowsOp store_;
  RowCache cache_;
  std::optional<Indexer> indexer_;
  GroupedLinear to_latent_;
  LatentAttentionOp attention_;
  GroupedLinear to_values_;
  std::optional<Linear> gate_;
  Linear output_;
};

}  // namespace sluice
