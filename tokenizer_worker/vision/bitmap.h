#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace sluice::vision {

// Pixels, row by row, as red, green and blue.
struct Bitmap {
  Bitmap() = default;
  Bitmap(int width, int height)
      : width(width), height(height), rgb(size_t{3} * width * height, '\0') {}

  size_t row_bytes() const { return size_t{3} * width; }
  uint8_t* row(int y) { return reinterpret_cast<uint8_t*>(rgb.data()) + y * row_bytes(); }
  const uint8_t* row(int y) const {
    return reinterpret_cast<const uint8_t*>(rgb.data()) + y * row_bytes();
  }

  int width = 0;
  int height = 0;
  std::string rgb;
};

}  // namespace sluice::vision
