// What the attention kernels share: the cache's layout, and preparing a head.
#pragma once

#include <type_traits>

#include "kernels/cuda/linear/formats.cuh"
#include "kernels/cuda/runtime/launch.cuh"
#include "kernels/ops/ops.h"

namespace sluice::cuda {

// The spans after the decodes.
size_t PrefillAttentionScratchBytes(const Queue& queue, const AttentionOp& op);
void RunPrefillAttention(const Queue& queue, const AttentionOp& op, Scratch scratch);

// An element of the cache is a Bf16 or this.
using E4M3 = uint8_t;

// Calls function.operator()<kDim, Cell>(). Kernels are compiled for four head sizes, and pad a
// smaller head with zeros.
template <class Function>
void WithHeadType(const AttentionOp& op, Function function) {
  const auto with_cell = [&]<int kDim>() {
    if (op.cache_type == KvType::kBF16) return function.template operator()<kDim, Bf16>();
    return function.template operator()<kDim, E4M3>();
  };
  if (op.head_dim <= 64) return with_cell.template operator()<64>();
  if (op.head_dim <= 128) return with_cell.template operator()<128>();
  if (op.head_dim <= 256) return with_cell.template operator()<256>();
  return with_cell.template operator()<kMaxHeadDim>();
}

// A warp's registers hold sums for this many of a head's elements. Several warps share a wider one.
constexpr int kMaxWarpDim = 256;
template <int kDim>
constexpr int kWarpsPerHead = CeilDiv(kDim, kMaxWarpDim);

// The first of the elements of a head that the warp takes.
template <int kDim>
__device__ int FirstColumn() {
  return Warp() % kWarpsPerHead<kDim> * kMaxWarpDim;
}

__device__ inline void StorePair(Bf16* to, float low, float high) {
  As<uint32_t>(to) = Pack(low, high);
}
__device__ inline void StorePair(E4M3* to, float low, float high) {
  As<uint16_t>(to) = PackE4M3(low, high);
}

// Eight elements of the cache as BF16.
__device__ inline uint4 Widen(uint4 cells) { return cells; }
__device__ inline uint4 Widen(uint2 cells) { return WidenE4M3(cells, Pack(0x1p120F, 0x1p120F)); }

template <class Cell>
using EightCells = std::conditional_t<sizeof(Cell) == 2, uint4, uint2>;

// Zeros if they are not `valid`.
template <class Cell>
__device__ uint4 LoadCells(const Cell* from, bool valid) {
  return Widen(valid ? __ldcg(&As<EightCells<Cell>>(from)) : EightCells<Cell>{});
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

__device__ inline Bf16* OutputOf(const AttentionOp& op, int row, int head) {
  return static_cast<Bf16*>(op.output.data) + static_cast<size_t>(row) * op.output.cols +
         head * op.head_dim;
}

// Load all gates before the first store: the compiler cannot tell that they are not the output.
template <class Elements>
__device__ Elements LoadGates(const AttentionOp& op, int row, int head, int col) {
  return op.gated ? As<Elements>(HeadOf(op, row, head) + op.head_dim + col) : Elements{};
}

__device__ inline float4 Gated(const AttentionOp& op, float4 y, uint2 gates) {
  if (!op.gated) return y;
  const float4 g = Unpack(gates);
  return y * float4{Sigmoid(g.x), Sigmoid(g.y), Sigmoid(g.z), Sigmoid(g.w)};
}

// As an exponent of 2, like the scaled scores.
__device__ inline float SinkOf(const AttentionOp& op, int head) {
  return op.sinks != nullptr ? op.sinks[head] * kLog2E : -INFINITY;
}

// Four elements of one head's softmax-weighted sum, merged over parts of the context.
struct Merged {
  __device__ void Add(const Merged& other) {
    const float new_top = fmaxf(top, other.top);
    const float mine = Exp2(top - new_top);
    const float theirs = Exp2(other.top - new_top);
    top = new_top;
    weight = weight * mine + other.weight * theirs;
    sum = sum * mine + other.sum * theirs;
  }

  __device__ float4 Mean(float sink) const {
    return sum * __fdividef(1, weight + Exp2(sink - top));
  }

  float top = kNoScore;  // The weights are 2^(score - top).
  float weight = 0;
  float4 sum = {};
};

__device__ inline int FirstVisible(const AttentionOp& op, int position) {
  return op.window > 0 ? max(position - op.window + 1, 0) : 0;
}

// Norms and rotates the heads of one position, with one warp. A lane holds units of two adjacent
// elements and the two that they rotate with. Past the rope's end, the angle is zero.
template <int kDim>
class HeadRotation {
  static constexpr int kUnits = CeilDiv(kDim, 4 * kWarpSize);

 public:
  // Loading is apart from applying, so that a warp can have all its loads in flight at once.
  struct Head {
    uint2 units[kUnits] = {};
  };
  struct Norm {
    RmsNorm norm;
    float4 scales[kUnits] = {};
  };

  __device__ HeadRotation(const AttentionOp& op, const SequenceSpan& span, int row)
      : head_dim_(op.head_dim) {
    const RopePosition position = op.batch.RopePositionOf(span, row);
    const auto angle = [&](int i) {
      return op.batch.mrope.Along(position, i) * op.rope.frequencies[i];
    };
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
        sincosf(angle(at), &unit.sin.x, &unit.cos.x);
        sincosf(angle(at + 1), &unit.sin.y, &unit.cos.y);
      }
      unit.scale = rotates ? op.rope.scale : 1;
    }
  }

  __device__ Head Load(const Bf16* from) const {
    Head head;
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      const Unit& unit = units_[i];
      if (unit.valid)
        head.units[i] = {As<uint32_t>(from + unit.low), As<uint32_t>(from + unit.high)};
    }
    return head;
  }

  __device__ Norm Load(const RmsNorm& norm) const {
    Norm loaded{norm};
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      const Unit& unit = units_[i];
      const bool scaled = unit.valid && norm.scale != nullptr;
      const float2 low = scaled ? As<float2>(norm.scale + unit.low) : float2{1, 1};
      const float2 high = scaled ? As<float2>(norm.scale + unit.high) : float2{1, 1};
      loaded.scales[i] = {low.x, low.y, high.x, high.y};
    }
    return loaded;
  }

  template <class Cell>
  __device__ void Apply(const Head& head, const Norm& norm, Cell* to) const {
    float4 x[kUnits];
    float squares = 0;
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      x[i] = Unpack(head.units[i]);
      squares += Dot(x[i], x[i]);
      x[i] = x[i] * norm.scales[i];
    }
    const float inverse =
        norm.norm.scale != nullptr ? rsqrtf(WarpSum(squares) / head_dim_ + norm.norm.epsilon) : 1;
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

// One KV head of a token, in a warp's registers on its way to the cache.
template <int kDim>
struct KeyAndValue {
  using Rotation = HeadRotation<kDim>;

  __device__ void Load(const AttentionOp& op, const Rotation& rotation, int row, int kv_head) {
    key = rotation.Load(HeadOf(op, row, op.num_heads + kv_head));
    const Bf16* from = HeadOf(op, row, op.num_heads + op.num_kv_heads + kv_head);
    ForEachRun(op, [&](int run, int col) { value[run] = As<uint4>(from + col); });
  }

  template <class Cell>
  __device__ void Store(const AttentionOp& op, const Rotation& rotation,
                        const typename Rotation::Norm& norm, Cell* to_key, Cell* to_value) const {
    rotation.Apply(key, norm, to_key);
    const float factor = op.norms_values ? InverseRms(op) : 1;
    ForEachRun(op, [&](int run, int col) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float2 pair = Unpack((&value[run].x)[i]);
        StorePair(to_value + col + 2 * i, pair.x * factor, pair.y * factor);
      }
    });
  }

  // Calls body(run, col) for each of the lane's runs of eight elements.
  template <class Body>
  __device__ static void ForEachRun(const AttentionOp& op, Body body) {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      if (const int col = 8 * (run * kWarpSize + Lane()); col < op.head_dim) body(run, col);
    }
  }

  __device__ float InverseRms(const AttentionOp& op) const {
    float squares = 0;
#pragma unroll
    for (const uint4& run : value) {
      const float4 low = Unpack(uint2{run.x, run.y});
      const float4 high = Unpack(uint2{run.z, run.w});
      squares += Dot(low, low) + Dot(high, high);
    }
    return rsqrtf(WarpSum(squares) / op.head_dim + op.key_norm.epsilon);
  }

  static constexpr int kRuns = CeilDiv(kDim, 8 * kWarpSize);

  typename Rotation::Head key;
  uint4 value[kRuns] = {};
};

}  // namespace sluice::cuda
