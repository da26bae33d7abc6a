#include <png.h>

#include <cstring>
#include <vector>

#include "tokenizer_worker/vision/codecs.h"

namespace sluice::vision {
namespace {

[[noreturn]] void Fail(png_structp /*png*/, const char* message) { RefuseDamaged("PNG", message); }

void ReadBytes(png_structp png, png_bytep to, size_t count) {
  auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (count > rest.size()) RefuseDamaged("PNG", "it ends too soon");
  std::memcpy(to, rest.data(), count);
  rest.remove_prefix(count);
}

struct Reader {
  Reader() = default;
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() { png_destroy_read_struct(&png, &info, nullptr); }

  png_structp png =
      png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, Fail, [](png_structp, const char*) {});
  png_infop info = png_create_info_struct(png);
};

// The first token waits for this, so a row with alpha is finished while it is in the cache. Only an
// interlaced file needs all of them kept.
void ReadRows(png_structp png, int passes, bool has_alpha, Bitmap& bitmap) {
  const size_t row_bytes = has_alpha ? size_t{4} * bitmap.width : 0;
  const size_t stride = passes > 1 ? row_bytes : 0;
  std::vector<uint8_t> rgba(row_bytes + stride * (bitmap.height - 1));
  for (int pass = 1; pass <= passes; ++pass) {
    for (int y = 0; y < bitmap.height; ++y) {
      uint8_t* row = has_alpha ? &rgba[stride * y] : bitmap.row(y);
      png_read_row(png, row, nullptr);
      if (has_alpha && pass == passes) LayOnWhite(row, bitmap.width, bitmap.row(y));
    }
  }
}

}  // namespace

Decoded DecodePng(std::string_view file) {
  const Reader reader;
  png_structp png = reader.png;
  png_infop info = reader.info;
  png_set_read_fn(png, &file, ReadBytes);
  // Text and profiles are compressed, and may be far larger than the picture.
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT,
                              reinterpret_cast<png_const_bytep>("eXIf"), 1);
  png_set_option(png, PNG_IGNORE_ADLER32, PNG_OPTION_ON);  // Each chunk has its CRC.
  png_read_info(png, info);
  CheckSize(png_get_image_width(png, info), png_get_image_height(png, info));
  const auto width = static_cast<int>(png_get_image_width(png, info));
  const auto height = static_cast<int>(png_get_image_height(png, info));
  png_set_expand(png);
  png_set_strip_16(png);
  png_set_gray_to_rgb(png);
  const int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);

  Decoded decoded{{width, height}};
  ReadRows(png, passes, png_get_channels(png, info) == 4, decoded.bitmap);
  png_read_end(png, info);
  png_uint_32 size = 0;
  if (png_bytep exif = nullptr; png_get_eXIf_1(png, info, &size, &exif) != 0)
    decoded.exif.assign(reinterpret_cast<const char*>(exif), size);
  return decoded;
}

}  // namespace sluice::vision
