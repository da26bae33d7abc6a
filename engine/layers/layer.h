// What layers are made from, and what they run in.
#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include "engine/arena.h"
#include "engine/checkpoint/config.h"
#include "engine/checkpoint/weight_loader.h"
#include "kernels/backend.h"

namespace sluice {

// The bytes that the layers keep for each block of a cache pool. A pool holds all of its blocks for
// one layer, then all for the next.
class CacheLayout {
 public:
  // Returns the offset that CachePool::At takes.
  size_t Claim(size_t bytes) { return (bytes_per_block_ += bytes) - bytes; }
  size_t bytes_per_block() const { return bytes_per_block_; }

 private:
  size_t bytes_per_block_ = 0;
};

struct CachePool {
  std::byte* At(size_t offset) const { return data + offset * num_blocks; }

  std::byte* data = nullptr;
  size_t num_blocks = 0;
};

// What a model is built from.
struct ModelSource {
  // The RMS norm `module`, of `size` elements.
  RmsNorm Norm(const std::string& module, int size) const {
    return {.scale = weights.Vector(module + ".weight", size),
            .epsilon = static_cast<float>(config.Number("rms_norm_eps", 1e-6))};
  }

  Config config;
  WeightLoader& weights;
  int hidden_size = 0;
  CacheLayout kv;
};

// One forward pass over a batch.
struct Pass {
  // Rows that last until the layer ends.
  Activations Temporary(int rows, int cols, FloatType type) const {
    return {workspace.Take(static_cast<size_t>(rows) * cols * SizeOf(type)), type, rows, cols};
  }
  Activations Temporary(int cols) const {
    return Temporary(batch.num_tokens, cols, backend.activation_type());
  }
  void Run(const Op& op) const {
    const Arena::Scope scope(workspace);
    execute(op, workspace.Take(backend.ScratchBytes(op)));
  }
  void Linear(LinearOp op, Activations input, Activations output) const {
    op.input = input;
    op.output = output;
    Run(op);
  }

  const Backend& backend;
  // Runs an op with its scratch. The memory plan passes one that does nothing.
  std::function<void(const Op&, std::byte*)> execute;
  Arena& workspace;
  Batch batch;
  CachePool kv;
};

// A block of the residual stream: residual += f(norm(residual)).
class Layer {
 public:
  virtual ~Layer() = default;
  virtual void Forward(const Pass& pass, Activations residual) const = 0;
};

}  // namespace sluice
