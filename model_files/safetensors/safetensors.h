#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "common/platform/file.h"
#include "kernels/ops/tensor.h"

namespace sluice {

class WeightsFile;

using Shape = std::vector<int64_t>;

// Such as "[2048, 512]".
std::string FormatShape(const Shape& shape);

struct StoredTensor {
  // Reads `count` of its bytes, from `start`. Any thread may call it.
  void Read(uint64_t start, size_t count, void* out) const;
  // Throws an Error that reads "FILE: tensor NAME problem".
  [[noreturn]] void Refuse(std::string_view problem) const;
  void ExpectShape(const Shape& expected) const;

  std::string name;
  std::string dtype;  // As the file spells it: BF16, F8_E4M3 ...
  Shape shape;
  const WeightsFile* file = nullptr;
  uint64_t offset = 0;  // In the file.
  uint64_t bytes = 0;
  // Without a file, each 32 bits are random where `random_bits` has a 1, and else `fixed_bits`.
  uint32_t random_bits = 0;
  uint32_t fixed_bits = 0;
  // For one that its file has under another name, or in another order, that name and its Read.
  std::string stored_name;
  std::function<void(uint64_t start, size_t count, void* out)> view;
  // If set, it makes each eight bytes instead, from their number.
  std::function<uint64_t(uint64_t)> make_word;
};

// 0 for a type that we do not know.
uint64_t ElementBytes(std::string_view dtype);

// Both throw an Error unless the tensor is BF16, F16 or F32. The second also reads F8_E8M0.
FloatType FloatTypeOf(const StoredTensor& tensor);
std::vector<float> ReadFloats(const StoredTensor& tensor);

// An open file whose header has been checked against its size. No weight is read until asked for.
class WeightsFile {
 public:
  WeightsFile(const WeightsFile&) = delete;
  WeightsFile& operator=(const WeightsFile&) = delete;

  const std::filesystem::path& path() const { return path_; }
  const std::vector<StoredTensor>& tensors() const { return tensors_; }
  // Throws an Error if the file has been written since it was opened.
  void Read(uint64_t offset, size_t count, void* out) const;

 protected:
  explicit WeightsFile(std::filesystem::path path);
  ~WeightsFile() = default;

  uint64_t size() const { return status_.size; }
  // Throws an Error unless they lie apart, from `data_start` up to the file's end.
  void SetTensors(std::vector<StoredTensor> tensors, uint64_t data_start);

 private:
  std::filesystem::path path_;
  File file_;
  FileStatus status_;  // When it was opened.
  std::vector<StoredTensor> tensors_;
};

class SafetensorsFile : public WeightsFile {
 public:
  explicit SafetensorsFile(const std::filesystem::path& path);
};

}  // namespace sluice
