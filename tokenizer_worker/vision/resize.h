#pragma once

#include "proto/control.pb.h"
#include "tokenizer_worker/vision/bitmap.h"

namespace sluice::vision {

// Gives the pixels of Pillow's Image.resize, on which the models were trained: an antialiased
// filter along the rows and one down the columns, each in fixed point and rounded to 8 bits.
Bitmap Resize(Bitmap bitmap, int width, int height, proto::Vision::Filter filter);

}  // namespace sluice::vision
