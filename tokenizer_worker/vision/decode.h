#pragma once

#include <string_view>

#include "tokenizer_worker/vision/bitmap.h"

namespace sluice::vision {

constexpr size_t kMaxFileBytes = size_t{32} << 20;
constexpr uint64_t kMaxPixels = uint64_t{8192} * 8192;

// A JPEG, PNG, WebP or GIF, told apart by its first bytes. It is turned as its EXIF data says, and
// laid on white if it is transparent. An animation gives its first frame. Throws an Error whose
// message can follow "the image".
Bitmap Decode(std::string_view file);

}  // namespace sluice::vision
