#pragma once

#include <functional>
#include <string>
#include <unordered_set>
#include <vector>

#include "engine/arena.h"
#include "engine/checkpoint/checkpoint.h"
#include "kernels/backend.h"

namespace sluice {

// A linear layer in the checkpoint, such as "model.layers.0.mlp.up_proj", and its outputs.
struct Projection {
  std::string module;
  int rows = 0;
};

// Layers ask it for their weights. It checks each against the headers and gives it its place at
// once, but reads nothing until Load.
class WeightLoader {
 public:
  WeightLoader(const Checkpoint& checkpoint, Backend& backend, Arena arena);

  bool Has(const std::string& tensor) const { return checkpoint_.Find(tensor) != nullptr; }

  // The projections' weights, one below the other.
  Weight Matrix(const std::vector<Projection>& projections, int cols);
  // The projections' biases, one after the other.
  const float* Biases(const std::vector<Projection>& projections);
  const float* Vector(const std::string& tensor, int size);
  const float* Constant(std::vector<float> values);

  size_t bytes() const { return arena_.peak(); }
  // The names of the tensors that no layer has asked for, sorted.
  std::vector<std::string> UnusedTensors() const;

  // Reads everything into its place, in parallel and through bounded buffers.
  void Load(const std::function<void(uint64_t done, uint64_t total)>& progress) const;

 private:
  struct Piece {
    std::byte* place;
    size_t bytes;
    std::function<void(std::byte* out)> fill;
  };

  const StoredTensor& Use(const std::string& name, const Shape& shape);
  void Place(const StoredTensor& tensor, std::byte* place, FloatType type);

  const Checkpoint& checkpoint_;
  Backend& backend_;
  Arena arena_;
  std::vector<Piece> pieces_;
  std::unordered_set<const StoredTensor*> used_;
};

}  // namespace sluice
