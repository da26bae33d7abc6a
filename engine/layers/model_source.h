// What layers are made from.
#pragma once

#include <cstddef>
#include <string>

#include "engine/checkpoint/config.h"
#include "engine/checkpoint/weight_loader.h"

namespace sluice {

// The bytes that the layers keep for each block of a cache pool. A pool holds all of its blocks for
// one layer, then all for the next.
class CacheLayout {
 public:
  // Returns the offset that CachePool::At takes.
  size_t Claim(size_t bytes) {
    const size_t offset = bytes_per_block_;
    bytes_per_block_ += PartBytes(bytes);
    return offset;
  }
  size_t bytes_per_block() const { return bytes_per_block_; }

 private:
  size_t bytes_per_block_ = 0;
};

struct ModelSource {
  // Finds the language model, which a multimodal checkpoint keeps in a section and under a prefix.
  ModelSource(const Config& whole_config, WeightLoader& weights, KvType kv_type);

  // Such as "model.layers.3.".
  std::string LayerPrefix(int index) const;
  // The RMS norm `module`, over `size` elements, or if that is 0 over the hidden size.
  RmsNorm Norm(const std::string& module, int size = 0) const;

  Config config;
  WeightLoader& weights;
  std::string root;  // Such as "model".
  int hidden_size;
  bool tied_embeddings;
  float norm_offset = 0;  // Added to the stored scales.
  double default_epsilon = 1e-6;
  double default_rope_theta = 10000;
  KvType kv_type;
  CacheLayout kv;
  CacheLayout states;
};

}  // namespace sluice
