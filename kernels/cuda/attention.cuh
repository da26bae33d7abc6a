// What the attention kernels share: the cache's layout, and preparing a head.
#pragma once

#include "kernels/cuda/formats.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/ops.h"

namespace sluice::cuda {

// The spans after the decodes.
void RunPrefillAttention(const Queue& queue, const AttentionOp& op);

// An element of the cache is a Bf16 or this.
using E4M3 = uint8_t;

// Calls function.operator()<kDim, Cell>(). Kernels are compiled for three head sizes, and pad a
// smaller head with zeros.
template <class Function>
void WithHeadType(const AttentionOp& op, Function function) {
  const auto with_cell = [&]<int kDim>() {
    if (op.cache_type == KvType::kBF16) return function.template operator()<kDim, Bf16>();
    return function.template operator()<kDim, E4M3>();
  };
  if (op.head_dim <= 64) return with_cell.template operator()<64>();
  if (op.head_dim <= 128) return with_cell.template operator()<128>();
  return with_cell.template operator()<256>();
}

__device__ inline void StorePair(Bf16* to, float low, float high) {
  As<uint32_t>(to) = Pack(low, high);
}
__device__ inline void StorePair(E4M3* to, float low, float high) {
  As<uint16_t>(to) = PackE4M3(low, high);
}

// Eight elements of the cache as BF16, or zeros if they are not `valid`.
__device__ inline uint4 LoadCells(const Bf16* from, bool valid) {
  return valid ? __ldcg(&As<uint4>(from)) : uint4{};
}
__device__ inline uint4 LoadCells(const E4M3* from, bool valid) {
  return WidenE4M3(valid ? __ldcg(&As<uint2>(from)) : uint2{}, Pack(0x1p120F, 0x1p120F));
}

constexpr float kLog2E = 1.4426950408889634F;
// Stands for minus infinity as a running maximum: subtracting it from itself must not give NaN.
constexpr float kNoScore = -1e30F;

// One page's keys for one head. Its values follow them.
template <class Cell>
__device__ Cell* KeysOf(const AttentionOp& op, int block, int kv_head) {
  return static_cast<Cell*>(op.cache) +
         (static_cast<size_t>(block) * op.num_kv_heads + kv_head) * (2 * kPageTokens * op.head_dim);
}

// Counting the query heads, then the key heads, then the value heads.
__device__ inline Bf16* HeadOf(const AttentionOp& op, int row, int head) {
  const int gates = op.gated ? min(head, op.num_heads) : 0;
  return static_cast<Bf16*>(op.qkv.data) + static_cast<size_t>(row) * op.qkv.cols +
         (head + gates) * op.head_dim;
}

// Writes two adjacent elements of a head's output.
__device__ inline void WriteOutput(const AttentionOp& op, int row, int head, int col, float2 y) {
  if (op.gated) {
    const float2 gate = Unpack(As<uint32_t>(HeadOf(op, row, head) + op.head_dim + col));
    y = {y.x * Sigmoid(gate.x), y.y * Sigmoid(gate.y)};
  }
  StorePair(static_cast<Bf16*>(op.output.data) + static_cast<size_t>(row) * op.output.cols +
                head * op.head_dim + col,
            y.x, y.y);
}

__device__ inline int FirstVisible(const AttentionOp& op, int position) {
  return op.window > 0 ? max(position - op.window + 1, 0) : 0;
}

// Norms and rotates the heads of one position, with one warp. A lane holds units of two adjacent
// elements and the two that they rotate with. Past the rope's end, the angle is zero.
template <int kDim>
class HeadRotation {
 public:
  __device__ HeadRotation(const AttentionOp& op, int position) : head_dim_(op.head_dim) {
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      const int at = 2 * (i * kWarpSize + Lane());
      const bool rotates = 2 * at < op.rope.dim;
      Unit& unit = units_[i];
      unit.valid = 2 * at < op.head_dim;
      unit.low = rotates ? at : at + op.rope.dim / 2;
      unit.high = rotates ? at + op.rope.dim / 2 : at + op.head_dim / 2;
      unit.cos = {1, 1};
      unit.sin = {0, 0};
      if (rotates) {
        sincosf(position * op.rope.frequencies[at], &unit.sin.x, &unit.cos.x);
        sincosf(position * op.rope.frequencies[at + 1], &unit.sin.y, &unit.cos.y);
      }
      unit.scale = rotates ? op.rope.scale : 1;
    }
  }

  template <class Cell>
  __device__ void Apply(const Bf16* from, const RmsNorm& norm, Cell* to) const {
    float4 x[kUnits] = {};
    float squares = 0;
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      const Unit& unit = units_[i];
      if (!unit.valid) continue;
      x[i] = Unpack(uint2{As<uint32_t>(from + unit.low), As<uint32_t>(from + unit.high)});
      squares += Dot(x[i], x[i]);
      if (norm.scale != nullptr) {
        const float2 low = As<float2>(norm.scale + unit.low);
        const float2 high = As<float2>(norm.scale + unit.high);
        x[i] = x[i] * float4{low.x, low.y, high.x, high.y};
      }
    }
    const float inverse =
        norm.scale != nullptr ? rsqrtf(WarpSum(squares) / head_dim_ + norm.epsilon) : 1;
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      const Unit& unit = units_[i];
      if (!unit.valid) continue;
      const float4 v = x[i] * (inverse * unit.scale);
      StorePair(to + unit.low, v.x * unit.cos.x - v.z * unit.sin.x,
                v.y * unit.cos.y - v.w * unit.sin.y);
      StorePair(to + unit.high, v.z * unit.cos.x + v.x * unit.sin.x,
                v.w * unit.cos.y + v.y * unit.sin.y);
    }
  }

 private:
  static constexpr int kUnits = CeilDiv(kDim, 4 * kWarpSize);

  struct Unit {
    bool valid;
    int low;
    int high;
    float2 cos;
    float2 sin;
    float scale;
  };

  int head_dim_;
  Unit units_[kUnits];
};

// With one warp, writes one head's key and value for the token in `row`.
template <class Cell, int kDim>
__device__ void WriteToCache(const AttentionOp& op, const HeadRotation<kDim>& rotation, int row,
                             int kv_head, int block, int position) {
  Cell* key = KeysOf<Cell>(op, block, kv_head) + position % kPageTokens * op.head_dim;
  const int at = 8 * Lane();
  const Bf16* values = HeadOf(op, row, op.num_heads + op.num_kv_heads + kv_head);
  const uint4 value = at < op.head_dim ? As<uint4>(values + at) : uint4{};
  rotation.Apply(HeadOf(op, row, op.num_heads + kv_head), op.key_norm, key);
#pragma unroll
  for (int i = 0; i < 4 && at < op.head_dim; ++i) {
    const float2 pair = Unpack((&value.x)[i]);
    StorePair(key + kPageTokens * op.head_dim + at + 2 * i, pair.x, pair.y);
  }
}

}  // namespace sluice::cuda
