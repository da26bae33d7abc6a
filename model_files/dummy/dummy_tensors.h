// Random tensors in place of a checkpoint's, made up as the layers ask for them.
#pragma once

#include <map>
#include <string>
#include <unordered_map>

#include "kernels/formats/weight.h"
#include "model_files/config.h"
#include "model_files/safetensors/safetensors.h"

namespace sluice {

// Adding what it has already does nothing. Sizes keep the activations near 1.
class DummyTensors {
 public:
  explicit DummyTensors(Config config) : config_(std::move(config)) {}

  const StoredTensor* Find(std::string_view name) const;
  // Whether a real checkpoint would surely have the module, in any of its spellings.
  static bool IsCertain(const std::string& module);

  void AddPlain(const std::string& name, const Shape& shape);
  // In the format that the config declares.
  void AddLinear(const std::string& module, int rows, int cols);
  // A table of each token's experts, which are spread evenly.
  void AddFixedExperts(const std::string& name, int tokens, int top_k, int num_experts);
  // gpt-oss's experts, with their biases.
  void AddBiasedStack(const std::string& name, int count, int rows, int cols);

 private:
  void Add(const std::string& name, const char* dtype, const Shape& shape, uint32_t random_bits,
           uint32_t fixed_bits);
  void AddScales(const std::string& name, const Shape& shape, float value);
  void AddRouter(const std::string& name, int experts, int cols);
  Weight FormatFor(const std::string& module);

  Config config_;
  std::unordered_map<std::string, StoredTensor> tensors_;
  std::map<std::string, Weight> formats_;
};

}  // namespace sluice
