#include <array>
#include <cstdio>  // Which jpeglib.h needs before it.
#include <memory>
#include <vector>

// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "common/error.h"
#include "tokenizer_worker/vision/codecs.h"

namespace sluice::vision {
namespace {

// Each scan is a pass over all pixels, and may take only a few bytes. Encoders write about ten.
constexpr int kMaxScans = 100;

[[noreturn]] void Fail(j_common_ptr state) {
  std::array<char, JMSG_LENGTH_MAX> message{};
  state->err->format_message(state, message.data());
  RefuseDamaged("JPEG", message.data());
}

// After these warnings the library would make up the rest of the picture.
void Warn(j_common_ptr state, int /*level*/) {
  const int code = state->err->msg_code;
  if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
      code == JWRN_MUST_RESYNC)
    Fail(state);
}

void CountScans(j_common_ptr state) {
  if (reinterpret_cast<j_decompress_ptr>(state)->input_scan_number > kMaxScans)
    throw Error("is a JPEG file of more than {} scans", kMaxScans);
}

std::string ExifOf(const jpeg_decompress_struct& state) {
  for (auto* marker = state.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (data.starts_with("Exif")) return std::string(data);
  }
  return "";
}

// Files have the inks inverted, as Photoshop writes them.
void FromInks(const uint8_t* inks, int width, uint8_t* rgb) {
  for (int x = 0; x < width; ++x) {
    for (int i = 0; i < 3; ++i) rgb[3 * x + i] = (inks[4 * x + i] * inks[4 * x + 3] + 127) / 255;
  }
}

}  // namespace

Decoded DecodeJpeg(std::string_view file) {
  jpeg_error_mgr errors{};
  jpeg_progress_mgr progress{.progress_monitor = CountScans};
  jpeg_decompress_struct state{.err = jpeg_std_error(&errors)};
  errors.error_exit = Fail;
  errors.emit_message = Warn;
  jpeg_create_decompress(&state);
  const std::unique_ptr<jpeg_decompress_struct, decltype(&jpeg_destroy_decompress)> owner(
      &state, jpeg_destroy_decompress);
  state.progress = &progress;
  jpeg_mem_src(&state, reinterpret_cast<const unsigned char*>(file.data()), file.size());
  jpeg_save_markers(&state, JPEG_APP0 + 1, 0xFFFF);
  jpeg_read_header(&state, TRUE);
  CheckSize(state.image_width, state.image_height);
  const bool has_inks = state.num_components == 4;
  state.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
  jpeg_start_decompress(&state);

  Decoded decoded{{static_cast<int>(state.output_width), static_cast<int>(state.output_height)},
                  ExifOf(state)};
  Bitmap& bitmap = decoded.bitmap;
  std::vector<uint8_t> inks(size_t{4} * bitmap.width);
  for (int y = 0; y < bitmap.height; ++y) {
    uint8_t* row = has_inks ? inks.data() : bitmap.row(y);
    jpeg_read_scanlines(&state, &row, 1);
    if (has_inks) FromInks(row, bitmap.width, bitmap.row(y));
  }
  return decoded;
}

}  // namespace sluice::vision
