// A block takes 64 heads of one token through tiles of 64 rows, and is bound by L2 and the tensor
// cores. Each of its two warpgroups has half of the output's columns. Both compute all scores,
// which spares them any exchange.

#include "kernels/cuda/attention/warpgroup_latent.h"

#include "kernels/cuda/attention/prefill_attention.cuh"
#include "kernels/cuda/attention/rotation.cuh"
#include "kernels/cuda/attention/warpgroup_attention.cuh"

namespace sluice::cuda {
namespace {

constexpr int kRows = 64;  // Heads, or rows of a tile.
constexpr int kThreads = 2 * kWarpgroupSize;
constexpr int kValueDim = LatentAttentionOp::kMaxValueDim;
constexpr int kPanelBytes = kRows * 128;

// After the queries and two tiles.
struct Shared {
  Rotation rotation;
  float scales[kRows];               // Of each head's scores.
  alignas(8) uint8_t present[2][8];  // A bit for each row of a tile.
};

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)

using namespace attention;

template <int kCols>
class Block {
  static constexpr int kPanels = kCols / 64;
  static constexpr int kMatrixBytes = kPanels * kPanelBytes;

 public:
  __device__ Block(const LatentAttentionOp& op, std::byte* memory)
      : op_(op), memory_(memory), shared_(As<Shared>(memory + 3 * kMatrixBytes)) {}

  __device__ Rotation& rotation() const { return shared_.rotation; }

  // A warp copies eight rows, and lane i has the one at i % 8, or null.
  __device__ void BeginMatrix(int matrix, const Bf16* own_row) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int own = 4 * i + Lane() / 8;
      const auto* row = reinterpret_cast<const uint4*>(
          __shfl_sync(kAllLanes, reinterpret_cast<uintptr_t>(own_row), own));
      const uint4* from = row != nullptr ? row + Lane() % 8 : &As<uint4>(op_.queries.data);
      const uint32_t to = AddressOf(matrix) + SwizzledOffset(8 * Warp() + own, Lane() % 8);
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel)
        CopyAsync(to + panel * kPanelBytes, from + 8 * panel, row != nullptr);
    }
    CommitCopies();
  }

  __device__ void BeginTile(int stage, const Bf16* own_row) const {
    shared_.present[stage][Warp()] = __ballot_sync(kAllLanes, own_row != nullptr);
    BeginMatrix(1 + stage, own_row);
  }

  // The warp's own, which must be there. A quad takes a head. The norm commutes with all that
  // follows, so it scales the scores.
  __device__ void PrepareQueries() const {
    const int head = 8 * Warp() + Lane() / 4;
    float squares = 0;
#pragma unroll 4
    for (int piece = Lane() % 4; piece < kCols / 8; piece += 4) {
      uint4& stored = As<uint4>(memory_ + OffsetOf(head, piece));
      uint4 pairs = stored;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float2 x = Unpack((&pairs.x)[i]);
        squares += x.x * x.x + x.y * x.y;
        (&pairs.x)[i] = Pack(rotation().Apply(op_.rope, x, kCols - 8 * piece - 2 * i));
      }
      if (kCols - 8 * piece - 8 < op_.rope.dim) stored = pairs;
    }
    const float inverse = op_.norms_queries ? rsqrtf(WarpSum<4>(squares) / kCols + op_.epsilon) : 1;
    shared_.scales[head] = op_.scale * kLog2E * inverse;
  }

  // `meanwhile` runs beside the first products.
  __device__ void TakeTile(int stage, auto meanwhile) {
    const uint64_t queries = DescribeOperand(AddressOf(0));
    const uint64_t keys = DescribeOperand(AddressOf(1 + stage));
    float4 scores[kRows / 8] = {};
    Hold(scores);
    BeginProducts();
#pragma unroll
    for (int k = 0; k < kCols / 16; ++k) {
      const int offset = k / 4 * kPanelBytes + k % 4 * 32;
      MultiplyShared<true>(scores, Further(queries, offset), Further(keys, offset));
    }
    CommitProducts();
    meanwhile();
    AwaitProducts<0>();
    Hold(scores);

    const float upper = shared_.scales[LaneRow()];
    const float lower = shared_.scales[LaneRow() + 8];
    const uint64_t present = As<uint64_t>(shared_.present[stage]) >> Lane() % 4 * 2;
#pragma unroll
    for (int n = 0; n < kRows / 8; ++n) {
      scores[n] = scores[n] * float4{upper, upper, lower, lower};
      if ((present >> 8 * n & 1) == 0) scores[n].x = scores[n].z = -INFINITY;
      if ((present >> 8 * n & 2) == 0) scores[n].y = scores[n].w = -INFINITY;
    }
    const float4 shrink = softmax_.UpdateSoftmax(scores, 1);
    uint4 weights[kRows / 16];
#pragma unroll
    for (int k = 0; k < kRows / 16; ++k) weights[k] = Pack(scores[2 * k], scores[2 * k + 1]);
#pragma unroll
    for (int n = 0; n < kOwnCols / 8; ++n) sums_[n] = sums_[n] * shrink;
    Hold(weights);
    Hold(sums_);
    const uint64_t values =
        DescribeTransposed(AddressOf(1 + stage) + FirstCol() / 64 * kPanelBytes, kPanelBytes);
    BeginProducts();
#pragma unroll
    for (int k = 0; k < kRows / 16; ++k)
      MultiplyTransposed(sums_, weights[k], Further(values, k * 16 * 128));
    CommitProducts();
    AwaitProducts<0>();
    Hold(sums_);
  }

  // By way of the queries' place, which no warp may read any more.
  __device__ void Store() const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = LaneRow() + 8 * half;
      const int head = min(blockIdx.y * kRows + row, op_.num_heads - 1);
      float total = softmax_.Weight(half);
      if (op_.sinks != nullptr) total += Exp2(op_.sinks[head] * kLog2E - softmax_.Top(half));
      const float factor = total == 0 ? 0 : 1 / total;
#pragma unroll
      for (int n = 0; n < kOwnCols / 8; ++n) {
        const int col = FirstCol() + 8 * n + Lane() % 4 * 2;
        const float4 y = sums_[n] * factor;
        As<uint32_t>(memory_ + OffsetOf(row, col / 8) + Lane() % 4 * 4) = Pack(rotation().Apply(
            op_.rope, half == 0 ? float2{y.x, y.y} : float2{y.z, y.w}, kValueDim - col, -1));
      }
    }
    __syncwarp();
    for (int i = 0; i < 16; ++i) {
      const int row = Warp() % 4 * 16 + i;
      const int head = blockIdx.y * kRows + row;
      if (head >= op_.num_heads) break;
      As<uint4>(TokenRow(op_.output, blockIdx.x) + head * kValueDim + FirstCol() + 8 * Lane()) =
          As<uint4>(memory_ + OffsetOf(row, FirstCol() / 8 + Lane()));
    }
  }

 private:
  static constexpr int kOwnCols = kValueDim / 2;

  __device__ static int LaneRow() { return Warp() % 4 * 16 + Lane() / 4; }
  __device__ static uint32_t OffsetOf(int row, int piece) {
    return piece / 8 * kPanelBytes + SwizzledOffset(row, piece % 8);
  }
  __device__ int FirstCol() const { return warpgroup_ * kOwnCols; }
  __device__ uint32_t AddressOf(int matrix) const {
    return SharedAddress(memory_) + matrix * kMatrixBytes;
  }

  const LatentAttentionOp& op_;
  std::byte* memory_;
  Shared& shared_;
  int warpgroup_ = UniformWarp() / 4;
  RowSoftmax softmax_;
  float4 sums_[kOwnCols / 8] = {};
};

#endif

template <int kCols>
__global__ void __launch_bounds__(kThreads, 1)
    AttendWithWarpgroups([[maybe_unused]] const __grid_constant__ LatentAttentionOp op) {
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
  extern __shared__ __align__(1024) std::byte memory[];
  LetNextKernelStart();
  const SeenRows seen(op, blockIdx.x);
  Block<kCols> block(op, memory);
  block.rotation().Fill(op.rope, seen.position());
  AwaitEarlierKernels();
  const int own = 8 * Warp() + Lane() % 8;
  const int head = blockIdx.y * kRows + own;
  block.BeginMatrix(
      0, head < op.num_heads ? TokenRow(op.queries, blockIdx.x) + head * kCols : nullptr);
  const Bf16* next = seen.At<Bf16>(kRows + own);
  block.BeginTile(0, seen.At<Bf16>(own));
  AwaitCopies<1>();
  __syncthreads();
  block.PrepareQueries();
  const int tiles = __shfl_sync(kAllLanes, CeilDiv(seen.size(), kRows), 0);
  for (int tile = 0; tile < tiles; ++tile) {
    AwaitCopies<0>();
    PublishOperands();
    __syncthreads();
    block.TakeTile(tile % 2, [&] {
      if (tile + 1 < tiles) block.BeginTile((tile + 1) % 2, next);
    });
    next = seen.At<Bf16>((tile + 2) * kRows + own);
  }
  AwaitCopies<0>();
  __syncthreads();
  block.Store();
#endif
}

}  // namespace

bool TakesWarpgroups(const Queue& queue, const LatentAttentionOp& op) {
  return queue.warpgroup_mma && op.value_dim == kValueDim && op.tokens.cols % 64 == 0 &&
         2 * op.num_heads > kRows &&
         op.batch.num_tokens * CeilDiv(op.num_heads, kRows) >= queue.num_multiprocessors;
}

void RunWithWarpgroups(const Queue& queue, const LatentAttentionOp& op) {
  static_assert(LatentAttentionOp::kMaxCols == kValueDim + 64);
  Launch(queue,
         op.tokens.cols == kValueDim ? AttendWithWarpgroups<kValueDim>
                                     : AttendWithWarpgroups<LatentAttentionOp::kMaxCols>,
         {dim3(op.batch.num_tokens, CeilDiv(op.num_heads, kRows)), kThreads,
          3U * op.tokens.cols / 64 * kPanelBytes + sizeof(Shared)},
         op);
}

}  // namespace sluice::cuda
