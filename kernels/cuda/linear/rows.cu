// The ops that take each row by itself, which are bound by latency. A block takes one row.

#include "kernels/cuda/linear/linear.h"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/runtime/launch.cuh"
#include "kernels/cuda/runtime/warp.cuh"

namespace sluice::cuda {
namespace {

constexpr int kThreads = 512;

__global__ void Embed(EmbedOp op) {
  BeginKernel();
  const int row = op.TableRowOf(blockIdx.x);
  const size_t width = op.table.cols / 4;
  const uint2* from = static_cast<const uint2*>(op.table.data) + max(row, 0) * width;
  float4* to = static_cast<float4*>(op.output.data) + blockIdx.x * width;
  for (size_t i = threadIdx.x; i < width; i += kThreads)
    to[i] = row >= 0 ? Unpack(from[i]) * op.scale : float4{};
}

__global__ void Clear(Activations rows) {
  BeginKernel();
  const size_t width = rows.cols / 4;
  float4* to = static_cast<float4*>(rows.data) + blockIdx.x * width;
  for (size_t i = threadIdx.x; i < width; i += kThreads) to[i] = {};
}

__global__ void Gather(GatherOp op) {
  BeginKernel();
  const size_t width = op.input.cols;
  const float* from = TokenRow<float>(op.input, op.rows[blockIdx.x]);
  float* to = static_cast<float*>(op.output.data) + blockIdx.x * width;
  for (size_t i = threadIdx.x; i < width; i += kThreads) to[i] = from[i];
}

template <class T>
__global__ void Copy(CopyOp op) {
  BeginKernel();
  const T* from = TokenRow<T>(op.input, blockIdx.x);
  T* to = TokenRow<T>(op.output, blockIdx.x) + op.first_col;
  for (int i = threadIdx.x; i < op.input.cols; i += kThreads) to[i] = from[i];
}

// What norms a row, whose squares the block's threads have summed in parts.
struct Normalizer {
  __device__ Normalizer(const RmsNorm& norm, float squares, int cols)
      : scale(reinterpret_cast<const float4*>(norm.scale)),
        inverse(scale != nullptr ? rsqrtf(BlockSum(squares) / cols + norm.epsilon) : 1) {}
  __device__ float4 operator()(float4 x, int i) const {
    return scale != nullptr ? x * inverse * scale[i] : x;
  }

  const float4* scale;
  float inverse;
};

// `from` may be null, for zeros. A thread keeps to its own elements.
__device__ void NormRow(const float4* from, const RmsNorm& norm, int cols, float4* to) {
  float squares = 0;
  for (int i = threadIdx.x; i < cols / 4 && from != nullptr; i += kThreads)
    squares += Dot(from[i], from[i]);
  const Normalizer normed(norm, squares, cols);
  for (int i = threadIdx.x; i < cols / 4; i += kThreads)
    to[i] = from != nullptr ? normed(from[i], i) : float4{};
}

__device__ float4* VectorsOf(const Activations& rows, int row) {
  return reinterpret_cast<float4*>(TokenRow<float>(rows, row));
}

__global__ void __launch_bounds__(kThreads) Norm(NormOp op) {
  BeginKernel();
  NormRow(VectorsOf(op.input, blockIdx.x), op.norm, op.input.cols,
          VectorsOf(op.output, blockIdx.x));
}

// A page's cell is written by the block of the span's first row in that page, since that is the
// only one that may read it.
__global__ void __launch_bounds__(kThreads) Shift(ShiftOp op) {
  LetNextKernelStart();
  const int row = blockIdx.x;
  const int number = op.batch.span_of_row[row];
  const SequenceSpan span = op.batch.spans[max(number, 0)];
  AwaitEarlierKernels();
  if (number < 0) return;
  const int cols = op.output.cols;
  const int position = span.position + row - span.first_row;
  const auto cell_at = [&](int at) {
    return VectorsOf({op.states, FloatType::kF32, 0, cols},
                     op.batch.blocks[span.first_page + at / kPageTokens]);
  };
  const bool is_first = row == span.first_row;
  if (op.batch.mode != Batch::Mode::kReplay) {
    const float4* before = !is_first      ? VectorsOf(op.input, row - 1)
                           : position > 0 ? cell_at(position - 1)
                                          : nullptr;
    NormRow(before, op.norm, cols, VectorsOf(op.output, row));
  }
  if (!op.batch.writes_states() || (!is_first && position % kPageTokens != 0)) return;
  const int end = min(row + kPageTokens - position % kPageTokens, span.first_row + span.length);
  const float4* latest = VectorsOf(op.input, end - 1);
  float4* cell = cell_at(position);
  for (int i = threadIdx.x; i < cols / 4; i += kThreads) cell[i] = latest[i];
}

// A thread keeps to its own elements through all passes, so the later ones hit L1.
__global__ void __launch_bounds__(kThreads) AddNormed(AddNormedOp op) {
  const int cols = op.residual.cols;
  LetNextKernelStart();
  for (const float* scale : {op.first_norm.scale, op.second_norm.scale, op.norm.scale}) {
    if (blockIdx.x == 0 && scale != nullptr) PrefetchFloats(scale, cols);
  }
  const float scale = op.scale != nullptr ? LoadEarly(op.scale) : 1;
  AwaitEarlierKernels();
  const auto row_of = [](const Activations& rows) { return VectorsOf(rows, blockIdx.x); };
  float4* first = row_of(op.first);
  float4* second = op.second.data != nullptr ? row_of(op.second) : nullptr;
  float4* residual = row_of(op.residual);
  float2 squares = {};
  for (int i = threadIdx.x; i < cols / 4; i += kThreads) {
    squares.x += Dot(first[i], first[i]);
    if (second != nullptr) squares.y += Dot(second[i], second[i]);
  }
  const Normalizer of_first(op.first_norm, squares.x, cols);
  const Normalizer of_second(op.second_norm, squares.y, cols);
  const auto sum_at = [&](int i) {
    return of_first(first[i], i) + (second != nullptr ? of_second(second[i], i) : float4{});
  };
  float sum_squares = 0;
  for (int i = threadIdx.x; i < cols / 4; i += kThreads) sum_squares += Dot(sum_at(i), sum_at(i));
  const Normalizer of_sum(op.norm, sum_squares, cols);
  for (int i = threadIdx.x; i < cols / 4; i += kThreads) {
    residual[i] = (residual[i] + of_sum(sum_at(i), i)) * scale;
    first[i] = {};
    if (second != nullptr) second[i] = {};
  }
}

// A thread takes one value.
__global__ void SoftCap(SoftCapOp op) {
  BeginKernel();
  const int col = blockIdx.y * kThreads + threadIdx.x;
  if (col >= op.values.cols) return;
  float& x = TokenRow<float>(op.values, blockIdx.x)[col];
  if (!isinf(x)) x = op.cap * tanhf(x / op.cap);
}

}  // namespace

void Run(const Queue& queue, const EmbedOp& op, Scratch) {
  if (IsGgufFormat(op.table.format)) return RunEmbedGguf(queue, op);
  Launch(queue, Embed, {op.output.rows, kThreads}, op);
}

void Run(const Queue& queue, const GatherOp& op, Scratch) {
  Launch(queue, Gather, {op.output.rows, kThreads}, op);
}

void Run(const Queue& queue, const CopyOp& op, Scratch) {
  Launch(queue, op.input.type == FloatType::kF32 ? Copy<float> : Copy<Bf16>,
         {op.input.rows, kThreads}, op);
}

void Run(const Queue& queue, const ClearOp& op, Scratch) {
  Launch(queue, Clear, {op.rows.rows, kThreads}, op.rows);
}

void Run(const Queue& queue, const NormOp& op, Scratch) {
  Launch(queue, Norm, {op.input.rows, kThreads}, op);
}

void Run(const Queue& queue, const ShiftOp& op, Scratch) {
  Launch(queue, Shift, {op.batch.num_tokens, kThreads}, op);
}

void Run(const Queue& queue, const AddNormedOp& op, Scratch) {
  Launch(queue, AddNormed, {op.residual.rows, kThreads}, op);
}

void Run(const Queue& queue, const SoftCapOp& op, Scratch) {
  Launch(queue, SoftCap, {dim3(op.values.rows, CeilDiv(op.values.cols, kThreads)), kThreads}, op);
}

bool HasCodeForDevice() {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, Embed) == cudaSuccess;
}

}  // namespace sluice::cuda
