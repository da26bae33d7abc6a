// The plain views that ops take. None owns its memory, which is on the back end's device.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define SLUICE_HOST_DEVICE __host__ __device__
#else
#define SLUICE_HOST_DEVICE
#endif

namespace sluice {

enum class FloatType : uint8_t { kF32, kF16, kBF16 };

SLUICE_HOST_DEVICE constexpr size_t SizeOf(FloatType type) {
  return type == FloatType::kF32 ? 4 : 2;
}

// One row for each token, row-major and dense.
struct Activations {
  void* data = nullptr;
  FloatType type = FloatType::kF32;
  int rows = 0;
  int cols = 0;
};

// y = x / sqrt(mean(x^2) + epsilon) * scale. Without a scale there is no norm.
struct RmsNorm {
  const float* scale = nullptr;
  float epsilon = 0;
};

// How a gated MLP makes one value of its gate and its up.
struct Activation {
  enum class Kind : uint8_t {
    kSwiglu,  // silu(gate) * up
    kGeglu,   // gelu(gate) * up, by way of tanh.
    // gpt-oss's. With g = min(gate, limit): g * sigmoid(1.702 * g) * (clamp(up, -limit, limit) + 1)
    kLimitedSwiglu,
    kClampedSwiglu,  // silu(min(gate, limit)) * clamp(up, -limit, limit)
    // limit * tanh(gate / limit) * sigmoid(gate) * up_limit * tanh(up / up_limit)
    kSitu,
    kGlu,  // gate * sigmoid(up)
  };

  // gelu(x) = x * sigmoid(kGeluLinear * x + kGeluCubic * x^3)
  static constexpr float kGeluLinear = 1.5957691216F;
  static constexpr float kGeluCubic = 0.044715F * kGeluLinear;

  Kind kind = Kind::kSwiglu;
  float limit = 0;
  float up_limit = 0;
};

struct RowRange {
  int first = 0;
  int count = 0;
};

}  // namespace sluice
