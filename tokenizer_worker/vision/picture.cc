#include "tokenizer_worker/vision/picture.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/error.h"
#include "tokenizer_worker/vision/resize.h"

namespace sluice::vision {
namespace {

constexpr int kMaxAspectRatio = 200;
constexpr int kMaxScaledEdge = 4096;  // Idefics3's.

struct Size {
  int width;
  int height;
};

// In tokens: about its own size, within the least and the most area.
Size WholeSize(const Bitmap& bitmap, const proto::Vision& vision) {
  const double side = vision.token_side();
  const double most = std::min(static_cast<double>(vision.whole().max_pixels()),
                               vision.max_tile_tokens() * side * side);
  const double least = std::min(static_cast<double>(vision.whole().min_pixels()), most);
  const double area = 1.0 * bitmap.width * bitmap.height;
  double across = std::nearbyint(bitmap.width / side);
  double down = std::nearbyint(bitmap.height / side);
  if (across * down * side * side > most) {
    const double shrink = std::sqrt(area / most);
    across = std::max(std::floor(bitmap.width / shrink / side), 1.0);
    down = std::max(std::floor(bitmap.height / shrink / side), 1.0);
  } else if (across * down * side * side < least) {
    const double growth = std::sqrt(least / area);
    across = std::ceil(bitmap.width * growth / side);
    down = std::ceil(bitmap.height * growth / side);
  }
  // Rounding up may pass a small limit.
  while (across * down > vision.max_tile_tokens()) --(across > down ? across : down);
  return {static_cast<int>(across), static_cast<int>(down)};
}

// With the longer edge as given, and the other in proportion and then rounded up to a `multiple`.
// The arithmetic is the processor's own, whose truncations depend on it.
Size WithLongerEdge(Size size, int edge, int multiple) {
  const double ratio = static_cast<double>(size.width) / size.height;
  const bool is_wide = size.width >= size.height;
  const auto other = static_cast<int>(is_wide ? edge / ratio : edge * ratio);
  const int rounded = std::max((other + multiple - 1) / multiple * multiple, 1);
  return is_wide ? Size{edge, rounded} : Size{rounded, edge};
}

Bitmap Crop(const Bitmap& from, int left, int top, int side) {
  Bitmap square(side, side);
  for (int y = 0; y < side; ++y)
    std::copy_n(from.row(top + y) + 3 * left, square.row_bytes(), square.row(y));
  return square;
}

Picture CutIntoSquares(Bitmap bitmap, const proto::Vision& vision) {
  const auto side = static_cast<int>(vision.squares().side());
  const auto edge = static_cast<int>(vision.squares().longest_edge());
  Size size = WithLongerEdge({bitmap.width, bitmap.height}, edge, 2);
  if (edge > kMaxScaledEdge) size = WithLongerEdge(size, kMaxScaledEdge, 1);
  bitmap = Resize(std::move(bitmap), size.width, size.height, vision.filter());

  Picture picture;
  if (vision.squares().splits()) {
    size = WithLongerEdge(size, (std::max(size.width, size.height) + side - 1) / side * side, side);
    size = {std::max(size.width, side), std::max(size.height, side)};
    bitmap = Resize(std::move(bitmap), size.width, size.height, vision.filter());
    if (size.width > side || size.height > side)
      picture = {.rows = size.height / side, .cols = size.width / side};
  }
  for (int i = 0; i < picture.rows * picture.cols; ++i)
    picture.tiles.push_back(Crop(bitmap, i % picture.cols * side, i / picture.cols * side, side));
  picture.tiles.push_back(Resize(std::move(bitmap), side, side, vision.filter()));
  return picture;
}

}  // namespace

size_t Picture::bytes() const {
  size_t sum = 0;
  for (const Bitmap& tile : tiles) sum += tile.rgb.size();
  return sum;
}

Picture MakePicture(Bitmap bitmap, const proto::Vision& vision) {
  if (std::max(bitmap.width, bitmap.height) >
      int64_t{kMaxAspectRatio} * std::min(bitmap.width, bitmap.height)) {
    throw Error("has {} x {} pixels, but one side may be at most {} times the other", bitmap.width,
                bitmap.height, kMaxAspectRatio);
  }
  if (vision.has_squares()) return CutIntoSquares(std::move(bitmap), vision);
  const auto side = static_cast<int>(vision.token_side());
  const Size tokens = WholeSize(bitmap, vision);
  Picture picture;
  picture.tiles.push_back(
      Resize(std::move(bitmap), tokens.width * side, tokens.height * side, vision.filter()));
  return picture;
}

std::string SpellPicture(const Picture& picture, std::string_view token) {
  constexpr std::string_view kAround = "<fake_token_around_image>";
  std::string text;
  for (int row = 1; row <= picture.rows; ++row) {
    for (int col = 1; col <= picture.cols; ++col)
      text += fmt::format("{}<row_{}_col_{}>{}", kAround, row, col, token);
    text += row < picture.rows ? "\n" : "\n\n";
  }
  return text + fmt::format("{0}<global-img>{1}{0}", kAround, token);
}

}  // namespace sluice::vision
