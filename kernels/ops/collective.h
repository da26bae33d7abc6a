// The contracts of the ops that a group of ranks runs together. Every rank that takes part runs the
// same ones in the same order. All rows are FP32.
#pragma once

#include "kernels/ops/tensor.h"

namespace sluice {

class Collectives;

// Each rank's `total` becomes the sum of all ranks' parts, bit for bit the same. A part that is not
// the total itself is then zeroed.
struct AllReduceOp {
  Collectives* ranks = nullptr;
  Activations part;
  Activations total;
  // If set, the parts are rounded to BF16 and summed in it, and it has room for one. A total that
  // is not the part itself then keeps what it held, and gains the sum.
  uint16_t* wire = nullptr;
};

// Rank 0's `whole` gets the parts side by side.
struct GatherColumnsOp {
  Collectives* ranks = nullptr;
  Activations part;
  const int* widths = nullptr;  // Of each rank's part, in host memory.
  Activations whole;
  float* buffer = nullptr;  // As large as `whole`.
};

// From the root to the others.
struct BroadcastOp {
  Collectives* ranks = nullptr;
  void* data = nullptr;
  size_t bytes = 0;
  int root = 0;
};

// Each meets a ReceiveOp of the same size, and may wait for it.
struct SendOp {
  Collectives* ranks = nullptr;
  int to = 0;
  Activations rows;
};

struct ReceiveOp {
  Collectives* ranks = nullptr;
  int from = 0;
  Activations rows;
};

}  // namespace sluice
