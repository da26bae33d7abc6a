#include "tokenizer_worker/vision/picture_cache.h"

#include <gtest/gtest.h>

namespace sluice::vision {
namespace {

// Of one pixel.
std::string Gif(char red) {
  using std::string_literals::operator""s;
  return "GIF89a\1\0\1\0\x80\0\0"s + red + "\0\0\0\0\0,\0\0\0\0\1\0\1\0\0\2\2\x44\1\0;"s;
}

TEST(PictureCache, DecodesAgainOnlyWhatItHasDroppedOrHasUnderAnotherSalt) {
  proto::Vision vision;
  vision.set_token_side(2);
  vision.set_max_tile_tokens(1);
  vision.mutable_whole()->set_min_pixels(4);
  vision.mutable_whole()->set_max_pixels(4);
  PictureCache cache(/*max_bytes=*/24);  // Two pictures.
  const auto decodes = [&](char red, const char* salt = "") {
    uint64_t pixels = 0;
    EXPECT_EQ(cache.Get(Gif(red), salt, vision, pixels)->tiles.at(0).rgb[0], red);
    return pixels > 0;
  };
  EXPECT_TRUE(decodes(1));
  EXPECT_TRUE(decodes(2));
  EXPECT_FALSE(decodes(1));
  EXPECT_TRUE(decodes(3));
  EXPECT_FALSE(decodes(1));
  EXPECT_TRUE(decodes(2));
  EXPECT_TRUE(decodes(2, "another tenant"));
}

}  // namespace
}  // namespace sluice::vision
