// The decoder of each format. They throw as Decode does.
#pragma once

#include <string>
#include <string_view>

#include "tokenizer_worker/vision/bitmap.h"

namespace sluice::vision {

struct Decoded {
  Bitmap bitmap;
  std::string exif;  // May be empty.
};

Decoded DecodeJpeg(std::string_view file);
Decoded DecodePng(std::string_view file);
Decoded DecodeWebp(std::string_view file);
Decoded DecodeGif(std::string_view file);

// With what the header says, before anything of that size is allocated.
void CheckSize(uint64_t width, uint64_t height);
[[noreturn]] void RefuseDamaged(const char* format, std::string_view cause);
// From four bytes a pixel, of which the last is the alpha.
void LayOnWhite(const uint8_t* rgba, size_t pixels, uint8_t* rgb);

}  // namespace sluice::vision
