#pragma once

#include <string>
#include <vector>

#include "proto/control.pb.h"
#include "tokenizer_worker/vision/bitmap.h"

namespace sluice::vision {

// An image as a tower takes it.
struct Picture {
  size_t bytes() const;

  std::vector<Bitmap> tiles;
  // If it was cut into squares, which come row by row before the whole.
  int rows = 0;
  int cols = 0;
  std::string digest;  // As in proto::Tile, for all of them.
};

// Sizes and cuts it as the model's image processor does. Throws as Decode does.
Picture MakePicture(Bitmap bitmap, const proto::Vision& vision);

// With Vision.squares, what takes the place of the template's one image `token`. It has that once
// for each tile.
std::string SpellPicture(const Picture& picture, std::string_view token);

}  // namespace sluice::vision
