// The product of up to eight tokens with weights that pass through shared memory, so that one
// kernel can take any mix of formats, and fetch the next weights while it waits for their inputs.
// It is bound by reading and unpacking them.
//
// A block's work is a series of sweeps. A sweep has some tiles of 16 rows, each so many units of
// 256 columns long. The warps share these units, laid end to end, in equal runs. Each has a ring of
// stages of its own, which it keeps full from one sweep into the next.
#pragma once

#include <algorithm>
#include <optional>

#include "kernels/cuda/linear/ring_stage.cuh"
#include "kernels/cuda/linear/staged_inputs.cuh"
#include "kernels/cuda/runtime/launch.cuh"

namespace sluice::cuda {

// A block's shared memory has the rings, the warps' partial sums, a unit of zeros, and then the
// kernel's own.
struct RingShape {
  // A warp's stages. With three, 16 tokens of experts were 6% slower, and one token of a linear 2%.
  static constexpr int kDepth = 2;

  // For the largest of the layouts, and so many sums for each row and token.
  static std::optional<RingShape> Fit(const Queue& queue, std::span<const TileLayout> layouts,
                                      int tokens, int sums, size_t own_bytes) {
    RingShape shape{.stage_bytes = std::ranges::max(layouts, {}, &TileLayout::bytes).bytes,
                    .token_pairs = CeilDiv(std::min(tokens, kRingTokens), 2)};
    for (shape.warps = kStreamWarps; shape.warps >= 8; shape.warps -= 4) {
      shape.partials = shape.warps * kDepth * shape.stage_bytes;
      shape.own = shape.partials + shape.warps * 8 * shape.token_pairs * sums * sizeof(float4) +
                  kUnitCols * sizeof(Bf16);
      if (shape.own + own_bytes <= queue.max_shared_bytes) return shape;
    }
    return std::nullopt;
  }

  int warps;
  int stage_bytes;
  int token_pairs;
  int partials;  // These two are offsets.
  int own;
};

struct Sweep {
  int first_tile;
  int tiles;
  int length;  // Of a tile, in units.
  int kind;    // For the kernel's use.
};

// What is left of a warp's run.
struct WarpRun {
  WarpRun() = default;
  __device__ WarpRun(const Sweep& sweep, int warp, int warps)
      : size((sweep.tiles * sweep.length + warps - 1) / Divisor(warps)),
        left(min(size, sweep.tiles * sweep.length - warp * size)),
        tile(warp * size / Divisor(sweep.length)),
        unit(warp * size - tile * sweep.length) {
    tile += sweep.first_tile;
  }

  // Returns whether that ends the tile.
  __device__ bool Skip(const Sweep& sweep, int units) {
    left -= units;
    unit += units;
    if (unit < sweep.length) return false;
    unit = 0;
    ++tile;
    return true;
  }

  int size;
  int left;
  int tile;
  int unit;
};

// Consecutive units of one matrix.
struct RingStretch {
  const std::byte* record;
  int layout;
  int upper;  // The rows of the first lane. The next seven quads have the rows after them.
  int lower;
  int first_unit;
  int units;
  int item;  // For the kernel's use.
};

// `Work` has:
//   kSums, how many results of Mma a tile has, and kSlots, the most of any layout;
//   kTwoTokens, whether there are no more;
//   layout(number), and WithWeights(format, function), which calls it with the format's struct;
//   Advance(sweep), which makes it the next, or returns false;
//   StretchAt(sweep, run), the start of what is left of a run;
//   InputsOf(sweep, stretch, column), the row of StagedInputs for that column of the product;
//   Add(sweep, stretch, the stretch's sums, the tile's), and Finish(sweep, tile, the tile's sums).
template <class Work>
class RingStream {
 public:
  // Starts the first copies.
  __device__ RingStream(const Work& work, const RingShape& shape, std::byte* shared,
                        const Sweep& first)
      : work_(work),
        shape_(shape),
        shared_(shared),
        sweep_(first),
        ahead_(first, warp_, shape.warps) {
#pragma unroll 1
    for (int i = 0; i < RingShape::kDepth; ++i) Fetch();
    if (Work::kTwoTokens) zeros()[Lane()] = {};
  }

  // Waits for the oldest stage, and whatever was copied before it.
  __device__ void AwaitStage() const { AwaitCopies<RingShape::kDepth - 1>(); }

  // The sweep's inputs must be there. When it returns, no warp reads them any more.
  __device__ void Run(const Sweep& sweep) {
    WarpRun run(sweep, warp_, shape_.warps);
    float4 sums[Work::kSums] = {};
    // A tile that warps share is finished by the first, to which the others hand their sums.
    bool began_tile = run.unit == 0;
#pragma unroll 1
    while (run.left > 0) {
      const RingStretch stretch = work_.StretchAt(sweep, run);
      work_.Add(sweep, stretch,
                Multiply(stretch,
                         work_.InputsOf(sweep, stretch, Lane() / 4 % (Work::kTwoTokens ? 2 : 8))),
                sums);
      const bool ends_tile = run.Skip(sweep, stretch.units);
      if (!began_tile) ForEachPartial(warp_, [&](int i, float4& partial) { partial = sums[i]; });
      if (!ends_tile) continue;
      if (began_tile) work_.Finish(sweep, run.tile - 1, sums);
      began_tile = true;
#pragma unroll
      for (int i = 0; i < Work::kSums; ++i) sums[i] = {};
    }
    __syncthreads();
    if (!began_tile || run.unit == 0) return;
#pragma unroll 4
    for (int warp = warp_ + 1, unit = run.unit; unit < sweep.length; ++warp, unit += run.size)
      ForEachPartial(warp, [&](int i, float4 partial) { sums[i] = sums[i] + partial; });
    work_.Finish(sweep, run.tile, sums);
  }

 private:
  __device__ void ForEachPartial(int warp, auto body) const {
    if (Lane() % 4 >= shape_.token_pairs) return;
    float4* first = &As<float4>(shared_ + shape_.partials) +
                    ((8 * warp + Lane() / 4) * shape_.token_pairs + Lane() % 4) * Work::kSums;
#pragma unroll
    for (int i = 0; i < Work::kSums; ++i) body(i, first[i]);
  }

  // The lane's rows, and the first step and the end.
  __device__ int2 Open(const RingStretch& stretch, unsigned (&rows)[2]) const {
    const TileLayout& layout = work_.layout(stretch.layout);
    rows[0] = min(stretch.upper + Lane() / 4, layout.rows - 1);
    rows[1] = min(stretch.lower + Lane() / 4, layout.rows - 1);
    const int shift = layout.step_cols < kUnitCols ? 1 : 0;
    return {stretch.first_unit << shift,
            min((stretch.first_unit + stretch.units) << shift, layout.steps)};
  }

  __device__ void Seek() {
    while (ahead_.left <= 0) {
      if (!work_.Advance(sweep_)) {
        steps_left_ = -1;
        return;
      }
      ahead_ = {sweep_, warp_, shape_.warps};
    }
    const RingStretch stretch = work_.StretchAt(sweep_, ahead_);
    ahead_.Skip(sweep_, stretch.units);
    unsigned rows[2];
    const int2 steps = Open(stretch, rows);
    copies_.PointAt(work_.layout(stretch.layout), stretch.record, rows, steps.x);
    steps_left_ = steps.y - steps.x;
  }

  __device__ uint4* zeros() const { return &As<uint4>(shared_ + shape_.own) - kWarpSize; }
  __device__ std::byte* stage() const {
    return shared_ + (slot_ * shape_.warps + warp_) * shape_.stage_bytes;
  }

  __device__ void Fetch() {
    if (steps_left_ == 0) Seek();
    if (steps_left_ > 0) {
      copies_.CopyNext(SharedAddress(stage()));
      --steps_left_;
    }
    CommitCopies();
    slot_ = slot_ + 1 < RingShape::kDepth ? slot_ + 1 : 0;
  }

  __device__ float4 Multiply(const RingStretch& stretch, const uint4* inputs) {
    const TileLayout& layout = work_.layout(stretch.layout);
    unsigned rows[2];
    const int2 steps = Open(stretch, rows);
    int stride = layout.step_cols / 8;
    inputs += steps.x * stride + Lane() % 4;
    if (Work::kTwoTokens && Lane() / 8 != Lane() % 4) inputs = zeros(), stride = 0;
    float4 sums = {};
#pragma unroll 1
    for (int step = steps.x; step < steps.y; ++step, inputs += stride) {
      AwaitStage();
      __syncwarp();
      Work::WithWeights(layout.format, [&]<class Weights>(Weights) {
        sums = sums + MultiplyTile<Weights, Work::kTwoTokens>(layout, stage(), rows, step, inputs);
      });
      __syncwarp();
      Fetch();
    }
    if (!Work::kTwoTokens) return sums;
    return {WarpSum<4>(sums.x), WarpSum<4>(sums.y), WarpSum<4>(sums.z), WarpSum<4>(sums.w)};
  }

  const Work& work_;
  const RingShape& shape_;
  std::byte* shared_;
  int warp_ = UniformWarp();
  int slot_ = 0;  // The oldest, which is the next to be filled.

  // Where the copies are.
  Sweep sweep_;
  WarpRun ahead_;
  TileCopies<Work::kSlots> copies_;
  int steps_left_ = 0;  // Of the stretch. -1 after the last.
};

}  // namespace sluice::cuda
