// The plain views that ops take. None owns its memory, which is on the back end's device.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sluice {

enum class FloatType : uint8_t { kF32, kF16, kBF16 };

constexpr size_t SizeOf(FloatType type) { return type == FloatType::kF32 ? 4 : 2; }

// One row for each token, row-major and dense.
struct Activations {
  void* data = nullptr;
  FloatType type = FloatType::kF32;
  int rows = 0;
  int cols = 0;
};

// A matrix of `rows` outputs by `cols` inputs, row-major and dense. `cols` is a multiple of 8.
struct Weight {
  const void* data = nullptr;
  FloatType type = FloatType::kBF16;
  int rows = 0;
  int cols = 0;
};

// y = x / sqrt(mean(x^2) + epsilon) * scale. Without a scale there is no norm.
struct RmsNorm {
  const float* scale = nullptr;
  float epsilon = 0;
};

}  // namespace sluice
