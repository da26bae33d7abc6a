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
  png_read_info(png, info);
  CheckSize(png_get_image_width(png, info), png_get_image_height(png, info));
  const auto width = static_cast<int>(png_get_image_width(png, info));
  const auto height = static_cast<int>(png_get_image_height(png, info));
  png_set_expand(png);
  png_set_strip_16(png);
  png_set_gray_to_rgb(png);
  png_set_interlace_handling(png);
  png_read_update_info(png, info);

  const bool has_alpha = png_get_channels(png, info) == 4;
  Decoded decoded;
  if (!has_alpha) decoded.bitmap = {width, height};
  std::vector<uint8_t> rgba(has_alpha ? size_t{4} * width * height : 0);
  std::vector<uint8_t*> rows(height);
  for (int y = 0; y < height; ++y)
    rows[y] = has_alpha ? &rgba[size_t{4} * width * y] : decoded.bitmap.row(y);
  png_read_image(png, rows.data());
  png_read_end(png, info);
  if (has_alpha) decoded.bitmap = OnWhite(rgba.data(), width, height);
  png_uint_32 size = 0;
  if (png_bytep exif = nullptr; png_get_eXIf_1(png, info, &size, &exif) != 0)
    decoded.exif.assign(reinterpret_cast<const char*>(exif), size);
  return decoded;
}

}  // namespace sluice::vision
