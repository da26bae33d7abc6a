// The warpgroups of the product by slabs that unpack, multiply and store.
#pragma once

#include "kernels/cuda/linear/slab_jobs.cuh"

namespace sluice::cuda {

constexpr int kConsumerWarps = kConsumers / kWarpSize;

// Of a value that all lanes have. It then takes a register of the warp's, and none of theirs.
__device__ inline int Uniform(int value) { return __reduce_max_sync(kAllLanes, value); }

// Counts a warp in among `warps`. If it `waits` for them, it then sees what they wrote before, if
// it reads past L1. All lanes wait, or the compiler would take all that follows for divergent.
__device__ inline void MeetWarps(int* counters, int warps, bool waits) {
  __syncwarp();
  if (Lane() == 0)
    asm volatile("red.release.gpu.global.add.s32 [%0], 1;" ::"l"(counters) : "memory");
  for (int seen = 0; __any_sync(kAllLanes, waits && seen < warps);)
    asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(seen) : "l"(counters) : "memory");
}

// A second counter finds the last of two or more, which clears both.
__device__ inline void LeaveWarps(int* counters, int warps) {
  int left = 0;
  if (Lane() == 0)
    asm volatile("atom.acq_rel.gpu.global.add.s32 %0, [%1], 1;"
                 : "=r"(left)
                 : "l"(counters + 1)
                 : "memory");
  if (left == warps - 1) As<int2>(counters) = {};
}

template <class Format, bool kWarpgroupMma>
class Consumer {
 public:
  __device__ Consumer(const TiledProduct& product, const Ring& ring, int* counters)
      : product_(product), ring_(ring), counters_(counters) {}

  __device__ __forceinline__ void Run(const Job* job) {
    for (int count; (count = Uniform(job->count)) > 0; ++job) {
      if constexpr (kIsGguf<Format>) {
        const SlabRows<Format> rows(product_, job->slab, threadIdx.x);
        for (int half = 0; half < 2; ++half)
          rows_[half] = min(rows.At(0, half), product_.weight.rows - 1);
      }
      MultiplyAtLeast<kIsGguf<Format> ? 2 : 1>(*job, count);
      const uint4 terms =
          LoadShared<uint4>(ring_.stage + offsetof(Weights, terms) + own_ / 64 * 16);
      Release();
      Job own = *job;
      own.count = count;
      if (Uniform(own.splits) > 1) AddUp(own);
      Store(own, As<float4>(&terms));
    }
  }

 private:
  using Weights = StageWeights<Format>;
  using Output = TiledProduct::Output;
  static constexpr int kMostTiles = (kWarpgroupMma ? kMaxTileTokens : kMaxPortableTileTokens) / 8;
  // Up to so many take each warp's own products, for which no warp waits for another.
  static constexpr int kMostWarpTiles = kWarpgroupMma ? 2 : kMostTiles;

  __device__ void Release() {
    __syncwarp();
    if (own_ % (kWarpSize * sizeof(uint4)) == 0) ring_.Emptied().Arrive();
    ring_.Advance();
  }

  // Where a row's scale is among a stage's, which is the same in every stage and slab.
  __device__ int ScaleOffset(int half) const {
    const int row = SlabRows<Format>(product_, 0, threadIdx.x).At(0, half);
    if constexpr (kScalesEachRow<Format>) {
      const Weight weight = product_.weight.At(nullptr);
      const auto* scale = PackedRow<Format>(weight, row).Scale(weight, threadIdx.x % 4);
      return 4 * (half * kConsumers + threadIdx.x) + reinterpret_cast<uintptr_t>(scale) % 4;
    }
    const int first = SlabRows<Format>(product_, 0, 0).At(0, half);
    return 4 * (2 * half + row / kFp8BlockSize - first / kFp8BlockSize);
  }

  template <int kTiles>
  __device__ __forceinline__ void MultiplyAtLeast(const Job& job, int count) {
    if constexpr (kTiles < kMostTiles) {
      constexpr int kMore = PanelRows(8 * kTiles + 1, kIsGguf<Format>) / 8;
      if (count > 8 * kTiles) return MultiplyAtLeast<kMore>(job, count);
    }
    int left = Uniform(job.end_step - job.first_step);
    const int end_step = kIsGguf<Format> ? Uniform(job.end_step) : 0;
#pragma unroll
    for (int j = 0; j < kTiles; ++j) sums_[j] = {};
    // The last stage is not released yet.
#pragma unroll 1
    while (true) {
      ring_.Filled().Await(ring_.parity);
      if constexpr (kIsGguf<Format>) {
        MultiplyGgufStage<kTiles>(end_step - left);
      } else {
        MultiplyStage<kTiles>();
      }
      if (--left == 0) break;
      Release();
    }
    ClearFrom<kTiles>();
  }

  template <int kTiles>
  __device__ __forceinline__ void MultiplyStage() {
    PackedChunk chunks[Weights::kChunks][2];
#pragma unroll
    for (int i = 0; i < 2 * Weights::kChunks; ++i) {
      PackedChunk& chunk = chunks[i / 2][i % 2];
      chunk.data = LoadShared<uint4>(ring_.stage + own_ + i * kConsumers * sizeof(uint4));
      if constexpr (PackedRow<Format>::kScaled) {
        chunk.scales = LoadShared<typename Format::Scale>(ring_.stage + offsetof(Weights, scales) +
                                                          scales_[i % 2]);
      }
    }
    MultiplyPieces<kTiles>([&](int piece, int half) {
      return Format::Decode(chunks[piece / Format::kPieces][half], piece % Format::kPieces);
    });
  }

  template <int kTiles>
  __device__ __forceinline__ void MultiplyGgufStage(unsigned step) {
    const TileLayout& layout = ring_.division.layout;
    WithGgufWeights(layout.format, [&]<class Type>(Type) {
      int own = own_;
      ComputeNow(own);  // Or what every format makes of it would be held through the loop.
      const unsigned thread = own / sizeof(uint4);
      const auto* tile = static_cast<const std::byte*>(__cvta_shared_to_generic(
          ring_.stage + ring_.division.tiles_offset + thread / kWarpSize * layout.bytes));
      const auto part_of = [&](int half) {
        return Part<Type>(PlaceInTile<Type, kStageCols<Format>>(
            layout, tile, {rows_[half], step, 8 * half + thread % kWarpSize / 4}, thread % 4));
      };
      const Part<Type> parts[] = {part_of(0), part_of(1)};
      MultiplyPieces<kTiles>([&](int piece, int half) { return parts[half].Piece(piece); });
    });
  }

  // piece_of(piece, half) gives one of the stage's, of the upper or the lower row.
  template <int kTiles>
  __device__ __forceinline__ void MultiplyPieces(auto piece_of) {
    // Many sums leave registers for few operands, but their products also take longer.
    constexpr int kAtOnce = kTiles <= 8 ? 4 : kTiles < kMostTiles || Format::kPieces < 4 ? 2 : 1;
#pragma unroll
    for (int first = 0; first < kStageCols<Format> / 16; first += kAtOnce) {
      uint4 operands[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const uint4 upper = piece_of((first + i) / 2, 0);
        const uint4 lower = piece_of((first + i) / 2, 1);
        operands[i] = (first + i) % 2 == 0 ? uint4{upper.x, lower.x, upper.y, lower.y}
                                           : uint4{upper.z, lower.z, upper.w, lower.w};
      }
      const uint32_t panel = ring_.stage + sizeof(Weights) + first / 4 * ring_.division.panel_bytes;
      if constexpr (kTiles <= kMostWarpTiles) {
        MultiplyAsWarp<kTiles>(operands, panel);
      } else {
        Hold(operands);
        BeginProducts();
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i)
          WarpgroupMma<kTiles>(sums_, operands[i],
                               Further(DescribeOperand(panel), 32 * (first % 4 + i)));
        CommitProducts();
        AwaitProducts<0>();
        Hold(reinterpret_cast<float4(&)[kTiles]>(sums_));
      }
    }
  }

  template <int kTiles>
  __device__ __forceinline__ void MultiplyAsWarp(const uint4 (&operands)[4], uint32_t panel) {
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      const uint4 x =
          LoadMatrices(panel + SwizzledOffset(i / 2 * 8 + Lane() % 8, i % 2 * 4 + Lane() / 8));
      Mma(sums_[i / 2], operands[i % 2 * 2], x.x, x.y);
      Mma(sums_[i / 2], operands[i % 2 * 2 + 1], x.z, x.w);
    }
  }

  // After a loop that needs the registers of the other sums. A plain assignment would move into it.
  template <int kTiles>
  __device__ __forceinline__ void ClearFrom() {
#pragma unroll
    for (int i = 4 * kTiles; i < 4 * kMostTiles; ++i)
      asm volatile("mov.b32 %0, 0;" : "=f"((&sums_[i / 4].x)[i % 4]));
  }

  // Calls body(j) for each eight tokens.
  __device__ __forceinline__ static void ForEachTile(int count, auto body) {
#pragma unroll
    for (int j = 0; j < kMostTiles; ++j) {
      if (8 * j >= count) break;
      body(j);
    }
  }

  // The warps that have the same rows of a unit's parts exchange their sums, and each adds up some
  // of the tokens, in a fixed order. The job shrinks to those. They wait for each other, which is
  // safe, since all blocks run at once.
  __device__ __forceinline__ void AddUp(Job& job) {
    const int splits = Uniform(job.splits);
    const int part_size = product_.tile_tokens / 8 * kConsumers;
    float4* parts = reinterpret_cast<float4*>(product_.partials) +
                    job.shared_unit * splits * part_size + threadIdx.x;
    float4* own = parts + job.split * part_size;
    ForEachTile(job.count, [&](int j) { __stcg(own + j * kConsumers, sums_[j]); });
    const Divisor by_splits(splits);
    const int turn = job.split + Warp() - (job.split + Warp()) / by_splits * splits;
    const int first = CeilDiv(job.count, 8) * turn / by_splits;
    const int tiles = Uniform(CeilDiv(job.count, 8) * (turn + 1) / by_splits - first);
    job.first += 8 * first;
    job.count = Uniform(min(job.count - 8 * first, 8 * tiles));
    int* counters = counters_ + 2 * (job.shared_unit * kConsumerWarps + Warp());
    MeetWarps(counters, splits, tiles > 0);
    parts += first * kConsumers;
    if (tiles > 4) {
      AddParts<8>(parts, part_size, splits, tiles);
    } else if (tiles > 1) {
      AddParts<4>(parts, part_size, splits, tiles);
    } else if (tiles > 0) {
      AddParts<1>(parts, part_size, splits, tiles);
    }
    LeaveWarps(counters, splits);
  }

  // Eight loads are in flight.
  template <int kTiles>
  __device__ __forceinline__ void AddParts(const float4* parts, int part_size, int splits,
                                           int tiles) {
#pragma unroll
    for (int j = 0; j < kTiles; ++j) sums_[j] = {};
#pragma unroll 1
    for (; splits > 0; splits -= 8 / kTiles, parts += 8 / kTiles * part_size) {
      float4 loaded[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        loaded[i] = i / kTiles < splits && i % kTiles < tiles
                        ? __ldcg(parts + i / kTiles * part_size + i % kTiles * kConsumers)
                        : float4{};
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) sums_[i % kTiles] = sums_[i % kTiles] + loaded[i];
    }
    ClearFrom<kTiles>();
  }

  // Each form has a loop of its own, so that the instructions that run lie together.
  __device__ __forceinline__ void Store(const Job& job, float4 terms) const {
    constexpr bool kRowScales = requires { Format::kWithRowScales; };
    const float upper = Format::kUnit * (kRowScales ? terms.x : 1);
    const float lower = Format::kUnit * (kRowScales ? terms.y : 1);
    const auto result = [&](int j) {
      return sums_[j] * float4{upper, upper, lower, lower} +
             float4{terms.z, terms.z, terms.w, terms.w};
    };
    const Activation::Kind kind = product_.activation.kind;
    if (!product_.gated()) {
      StorePlain(job, result);
    } else if (kind == Activation::Kind::kSwiglu) {
      StoreGated(job, {}, result);
    } else if (kind == Activation::Kind::kGeglu) {
      StoreGated(job, {Activation::Kind::kGeglu}, result);
    } else if (kind == Activation::Kind::kSitu || kind == Activation::Kind::kGlu) {
      const auto [_, limit, up_limit] = product_.activation;
      const bool is_glu = kind == Activation::Kind::kGlu;
      StoreGated(job, {is_glu ? Activation::Kind::kGlu : Activation::Kind::kSitu, limit, up_limit},
                 result);
    } else {
      const bool is_plain = kind == Activation::Kind::kClampedSwiglu;
      StoreGated(job,
                 {is_plain ? Activation::Kind::kClampedSwiglu : Activation::Kind::kLimitedSwiglu,
                  product_.activation.limit},
                 result);
    }
  }

  // Transposing gives a lane two consecutive outputs of one token.
  __device__ __forceinline__ void StoreGated(const Job& job, Activation activation,
                                             auto result) const {
    const int cols = product_.form == Output::kNextInput ? ArrangedCols(product_.output_cols)
                                                         : product_.output_cols;
    const int col = job.slab * (kSlabRows / 2) + 8 * Warp() + Lane() % 4 * 2;
    const int tokens = col < cols ? job.count - Lane() / 4 : 0;
    Bf16* to =
        static_cast<Bf16*>(product_.output) + size_t{1} * (job.first + Lane() / 4) * cols + col;
    ForEachTile(job.count, [&](int j) {
      const float4 y = result(j);
      const uint32_t pair =
          Transpose(Pack(Activate(activation, y.x, y.z), Activate(activation, y.y, y.w)));
      if (8 * j < tokens) As<uint32_t>(to + 8 * j * cols) = pair;
    });
  }

  __device__ __forceinline__ void StorePlain(const Job& job, auto result) const {
    const int cols = product_.output_cols;
    const int col = job.slab * kSlabRows + threadIdx.x / 4 * 2;
    const int tokens = col < cols ? job.count - Lane() % 4 * 2 : 0;
    const size_t first = size_t{1} * (job.first + Lane() % 4 * 2) * cols + col;
    const auto store_each = [&](auto* to, auto store) {
      ForEachTile(job.count, [&](int j) {
        const float4 y = result(j);
        if (8 * j < tokens) store(to + 8 * j * cols, float2{y.x, y.z});
        if (8 * j + 1 < tokens) store(to + (8 * j + 1) * cols, float2{y.y, y.w});
      });
    };
    float* floats = static_cast<float*>(product_.output) + first;
    if (product_.form == Output::kBF16) {
      store_each(static_cast<Bf16*>(product_.output) + first,
                 [](Bf16* to, float2 y) { As<uint32_t>(to) = Pack(y.x, y.y); });
    } else if (product_.form == Output::kAddF32) {
      // One addend for each element, so the order is fixed.
      store_each(floats, [](float* to, float2 y) {
#if __CUDA_ARCH__ >= 900
        atomicAdd(&As<float2>(to), y);
#else
        atomicAdd(to, y.x), atomicAdd(to + 1, y.y);
#endif
      });
    } else if (cols % 2 == 0) {
      store_each(floats, [](float* to, float2 y) { As<float2>(to) = y; });
    } else {
      store_each(floats, [&](float* to, float2 y) {
        to[0] = y.x;
        if (col + 1 < cols) to[1] = y.y;
      });
    }
  }

  const TiledProduct& product_;
  Ring ring_;
  int* counters_;
  int own_ = threadIdx.x * sizeof(uint4);
  int scales_[2] = {ScaleOffset(0), ScaleOffset(1)};
  unsigned rows_[2];  // For GGUF's formats.
  float4 sums_[kMostTiles];
};

}  // namespace sluice::cuda
