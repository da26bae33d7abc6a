#include <gif_lib.h>

#include <algorithm>
#include <array>
#include <memory>
#include <utility>
#include <vector>

#include "tokenizer_worker/vision/codecs.h"

namespace sluice::vision {
namespace {

using Colour = std::array<uint8_t, 3>;
using Palette = std::array<Colour, 256>;

int ReadBytes(GifFileType* gif, GifByteType* to, int count) {
  auto& rest = *static_cast<std::string_view*>(gif->UserData);
  const size_t copied = rest.copy(reinterpret_cast<char*>(to), count);
  rest.remove_prefix(copied);
  return static_cast<int>(copied);
}

[[noreturn]] void Fail(int code) {
  const char* cause = GifErrorString(code);
  RefuseDamaged("GIF", cause != nullptr ? cause : "it cannot be read");
}

void Check(const GifFileType& gif, int status) {
  if (status != GIF_OK) Fail(gif.Error);
}

// Reads up to the first frame's pixels. Returns its transparent colour.
int FindFirstFrame(GifFileType& gif) {
  GraphicsControlBlock control{.TransparentColor = NO_TRANSPARENT_COLOR};
  while (true) {
    GifRecordType type = UNDEFINED_RECORD_TYPE;
    Check(gif, DGifGetRecordType(&gif, &type));
    if (type == IMAGE_DESC_RECORD_TYPE) break;
    if (type != EXTENSION_RECORD_TYPE) RefuseDamaged("GIF", "it has no frame");
    int code = 0;
    GifByteType* block = nullptr;
    Check(gif, DGifGetExtension(&gif, &code, &block));
    if (code == GRAPHICS_EXT_FUNC_CODE && block != nullptr)
      DGifExtensionToGCB(block[0], block + 1, &control);
    while (block != nullptr) Check(gif, DGifGetExtensionNext(&gif, &block));
  }
  Check(gif, DGifGetImageDesc(&gif));
  return control.TransparentColor;
}

Palette PaletteOf(const GifFileType& gif, int transparent) {
  const ColorMapObject* map = gif.Image.ColorMap != nullptr ? gif.Image.ColorMap : gif.SColorMap;
  if (map == nullptr) RefuseDamaged("GIF", "it has no colours");
  Palette palette{};
  for (int i = 0; i < std::min(map->ColorCount, 256); ++i)
    palette[i] = {map->Colors[i].Red, map->Colors[i].Green, map->Colors[i].Blue};
  if (transparent != NO_TRANSPARENT_COLOR) palette[transparent] = {255, 255, 255};
  return palette;
}

// In the order in which the file has them.
std::vector<int> RowsOf(const GifImageDesc& frame) {
  using Passes = std::vector<std::pair<int, int>>;
  std::vector<int> rows;
  for (const auto& [first, step] :
       frame.Interlace ? Passes{{0, 8}, {4, 8}, {2, 4}, {1, 2}} : Passes{{0, 1}}) {
    for (int y = first; y < frame.Height; y += step) rows.push_back(frame.Top + y);
  }
  return rows;
}

}  // namespace

Decoded DecodeGif(std::string_view file) {
  int error = 0;
  const auto close = [](GifFileType* open) { DGifCloseFile(open, nullptr); };
  const std::unique_ptr<GifFileType, decltype(close)> gif(DGifOpen(&file, ReadBytes, &error));
  if (!gif) Fail(error);
  const int transparent = FindFirstFrame(*gif);
  const GifImageDesc& frame = gif->Image;
  const int width = std::max(gif->SWidth, frame.Left + frame.Width);
  const int height = std::max(gif->SHeight, frame.Top + frame.Height);
  CheckSize(frame.Width, frame.Height);
  CheckSize(width, height);

  const Palette palette = PaletteOf(*gif, transparent);
  Bitmap bitmap(width, height);
  for (size_t at = 0; at < bitmap.rgb.size(); at += 3)
    std::ranges::copy(palette[std::max(transparent, 0)], bitmap.row(0) + at);
  std::vector<GifPixelType> line(frame.Width);
  for (const int y : RowsOf(frame)) {
    Check(*gif, DGifGetLine(gif.get(), line.data(), frame.Width));
    for (int x = 0; x < frame.Width; ++x)
      std::ranges::copy(palette[line[x]], bitmap.row(y) + 3 * (frame.Left + x));
  }
  return {std::move(bitmap)};
}

}  // namespace sluice::vision
