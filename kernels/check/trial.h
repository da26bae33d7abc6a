// What a check is written with: arrays that exist on both sides, and comparisons that throw an
// Error.
#pragma once

#include <cstddef>
#include <deque>
#include <span>
#include <string>
#include <vector>

#include "kernels/backend.h"
#include "kernels/check/compare.h"
#include "kernels/check/random.h"
#include "kernels/check/trial_memory.h"

namespace sluice {

enum class Side : uint8_t { kReference, kDevice };

// Bytes that the reference and the back end each have a copy of. Both start the same.
class Twin {
 public:
  Twin(TrialMemory& memory, std::string name, std::span<const std::byte> bytes);

  const std::string& name() const { return name_; }

  // Null if it is empty, as an op's optional inputs are.
  template <class T = void>
  T* On(Side side) {
    if (host_.empty()) return nullptr;
    return reinterpret_cast<T*>(side == Side::kDevice ? DeviceData() : host_.data());
  }

  template <class T>
  std::vector<T> Read(Side side) const {
    std::vector<T> values(host_.size() / sizeof(T));
    ReadInto(side, values.data());
    return values;
  }
  std::vector<float> ReadFloats(Side side, FloatType type) const;

  void CopyDeviceToReference() { ReadInto(Side::kDevice, host_.data()); }
  // Throws if the back end wrote to the guard bytes before or after the array.
  void ExpectGuardsIntact() const;

 private:
  std::byte* DeviceData() const;
  void ReadInto(Side side, void* to) const;

  Backend& backend_;
  std::string name_;
  std::vector<std::byte> host_;
  Buffer device_;
};

// One run of one check.
class Trial {
 public:
  Trial(TrialMemory& memory, uint64_t seed)
      : memory_(memory), backend_(memory.backend()), random_(seed) {}

  Backend& backend() { return backend_; }
  Random& random() { return random_; }
  FloatType native() const { return backend_.activation_type(); }
  // The relative error of one step in the native type: half a unit in the last place, or for FP32
  // what a sum of thousands of terms gathers.
  float rounding() const;

  template <class T>
  Twin& Add(std::string name, const std::vector<T>& values) {
    return twins_.emplace_back(memory_, std::move(name), std::as_bytes(std::span(values)));
  }
  Twin& AddFloats(std::string name, const std::vector<float>& values, FloatType type);
  // All bits set, which is a NaN in every float type.
  Twin& AddPoison(std::string name, size_t bytes);

  // Runs the op on the back end with poisoned scratch, and checks every array's guards.
  void RunOnDevice(const Op& op);
  void ExpectGuardsIntact() const;

 private:
  TrialMemory& memory_;
  Backend& backend_;
  Random random_;
  std::deque<Twin> twins_;
};

// Compares both sides.
void ExpectClose(const Twin& twin, FloatType type, const Shape& shape, const Tolerance& tolerance);

}  // namespace sluice
