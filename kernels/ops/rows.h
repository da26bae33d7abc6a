// The contracts of the ops that take each row by itself, and have no weight matrix.
#pragma once

#include "kernels/ops/batch.h"
#include "kernels/ops/tensor.h"

namespace sluice {

// output[i] = input[rows[i]]
struct GatherOp {
  Activations input;  // FP32
  const int32_t* rows = nullptr;
  Activations output;  // FP32
};

// Copies the input to the output's columns from `first_col` on. Both have one type.
struct CopyOp {
  Activations input;
  Activations output;
  int first_col = 0;
};

struct ClearOp {
  Activations rows;  // FP32
};

// output = norm(input), both FP32.
struct NormOp {
  Activations input;
  RmsNorm norm;
  Activations output;
};

// Each token's output is the normed input of the token before it, or zeros at position 0. A page's
// cell keeps the input of its latest token for the next span, and counts as recurrent state.
struct ShiftOp {
  Batch batch;
  Activations input;        // FP32. A tentative batch of lone tokens needs none.
  RmsNorm norm;             // Optional.
  float* states = nullptr;  // The cells: [block][columns]
  Activations output;       // FP32
};

// Ends a sublayer whose result is normed before it joins the residual stream:
//   residual = (residual + norm(first_norm(first) + second_norm(second))) * scale[0]
// The branches are left zeroed, for the next sublayer to add to. All rows are FP32.
struct AddNormedOp {
  Activations first;
  RmsNorm first_norm;
  Activations second;  // Optional.
  RmsNorm second_norm;
  RmsNorm norm;
  const float* scale = nullptr;  // Optional.
  Activations residual;
};

// x = cap * tanh(x / cap), unless x is infinite, which must stay visible.
struct SoftCapOp {
  Activations values;  // FP32
  float cap = 1;
};

}  // namespace sluice
