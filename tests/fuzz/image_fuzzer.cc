// The input is an image's file. It is refused with an Error, or makes tiles that a tower takes.
#include <glog/logging.h>

#include "common/error.h"
#include "tests/fuzz/fuzzer.h"
#include "tokenizer_worker/vision/decode.h"
#include "tokenizer_worker/vision/picture.h"

namespace sluice::vision {
namespace {

constexpr int kTokenSide = 8;
constexpr int kMaxTokens = 16;

void CheckTiles(const Bitmap& bitmap, const proto::Vision& vision) {
  for (const Bitmap& tile : MakePicture(bitmap, vision).tiles) {
    CHECK(tile.width > 0 && tile.width % kTokenSide == 0);
    CHECK(tile.height > 0 && tile.height % kTokenSide == 0);
    CHECK_LE(tile.width * tile.height, kMaxTokens * kTokenSide * kTokenSide);
    CHECK_EQ(tile.rgb.size(), tile.row_bytes() * tile.height);
  }
}

void DecodeAndCut(std::string_view file) {
  const Bitmap bitmap = Decode(file);
  proto::Vision vision;
  vision.set_token_side(kTokenSide);
  vision.set_max_tile_tokens(kMaxTokens);
  vision.mutable_whole()->set_min_pixels(900);
  vision.mutable_whole()->set_max_pixels(5000);
  CheckTiles(bitmap, vision);
  vision.set_filter(proto::Vision::LANCZOS);
  vision.mutable_squares()->set_longest_edge(70);
  vision.mutable_squares()->set_side(4 * kTokenSide);
  vision.mutable_squares()->set_splits(true);
  CheckTiles(bitmap, vision);
}

}  // namespace
}  // namespace sluice::vision

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    sluice::vision::DecodeAndCut(sluice::AsText(data, size));
  } catch (const sluice::Error&) {
    return 0;
  }
  return 0;
}
