#include "tokenizer_worker/vision/decode.h"

#include <libexif/exif-data.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "common/error.h"
#include "tokenizer_worker/vision/codecs.h"

namespace sluice::vision {
namespace {

Decoded DecodeAny(std::string_view file) {
  if (file.starts_with("\xFF\xD8\xFF")) return DecodeJpeg(file);
  if (file.starts_with("\x89PNG")) return DecodePng(file);
  if (file.starts_with("GIF8")) return DecodeGif(file);
  if (file.starts_with("RIFF") && file.size() > 8 && file.substr(8).starts_with("WEBP"))
    return DecodeWebp(file);
  throw Error("is not a JPEG, PNG, WebP or GIF file");
}

// From 1, which is upright, to 8.
int OrientationOf(std::string exif) {
  constexpr std::string_view kHeader("Exif\0\0", 6);
  if (exif.empty()) return 1;
  if (!exif.starts_with(kHeader)) exif.insert(0, kHeader);
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(exif.data()), exif.size()),
      exif_data_unref);
  if (!data) return 1;
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  const int orientation = exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
  return orientation >= 1 && orientation <= 8 ? orientation : 1;
}

Bitmap Upright(Bitmap stored, int orientation) {
  if (orientation == 1) return stored;
  const bool transposes = orientation >= 5;
  // Of the stored picture's axes.
  const bool reverses_x = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool reverses_y =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Bitmap upright(transposes ? stored.height : stored.width,
                 transposes ? stored.width : stored.height);
  for (int y = 0; y < stored.height; ++y) {
    const int down = reverses_y ? stored.height - 1 - y : y;
    for (int x = 0; x < stored.width; ++x) {
      const int across = reverses_x ? stored.width - 1 - x : x;
      std::copy_n(stored.row(y) + 3 * x, 3,
                  transposes ? upright.row(across) + 3 * down : upright.row(down) + 3 * across);
    }
  }
  return upright;
}

}  // namespace

void CheckSize(uint64_t width, uint64_t height) {
  if (width == 0 || height == 0) throw Error("has no pixels");
  if (width * height > kMaxPixels) {
    throw Error("has {} x {} pixels, but the limit is {} million: scale it down", width, height,
                kMaxPixels / 1'000'000);
  }
}

void RefuseDamaged(const char* format, std::string_view cause) {
  throw Error("is a damaged {} file ({})", format, cause);
}

void LayOnWhite(const uint8_t* rgba, size_t pixels, uint8_t* rgb) {
  for (size_t left = pixels; left > 0; --left, rgba += 4, rgb += 3) {
    const unsigned alpha = rgba[3];
    if (alpha == 255 && left > 1) {
      std::memcpy(rgb, rgba, 4);  // The next pixel covers the fourth.
      continue;
    }
    for (int i = 0; i < 3; ++i) rgb[i] = (rgba[i] * alpha + 255 * (255 - alpha) + 127) / 255;
  }
}

Bitmap Decode(std::string_view file) {
  if (file.size() > kMaxFileBytes)
    throw Error("has {} bytes, but the limit is {} MiB", file.size(), kMaxFileBytes >> 20);
  Decoded decoded = DecodeAny(file);
  return Upright(std::move(decoded.bitmap), OrientationOf(std::move(decoded.exif)));
}

}  // namespace sluice::vision
