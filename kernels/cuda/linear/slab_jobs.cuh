// How the product by slabs divides its work, and how a stage of it lies in shared memory.
//
// A unit is one tile of tokens by one slab of the weight's rows. Blocks take the units in turns.
// Those left over for the last round are cut along the columns, so that every block has a job.
#pragma once

#include "kernels/cuda/linear/arrange.cuh"
#include "kernels/cuda/linear/tile_layout.cuh"
#include "kernels/cuda/runtime/launch.cuh"
#include "kernels/cuda/runtime/warpgroup.cuh"

namespace sluice::cuda {

// A quad of them has two rows of a slab.
constexpr int kConsumers = 2 * kSlabRows;
constexpr int kMostJobs = 128;  // Of a block.
constexpr int kMostStages = 12;

template <class Format>
constexpr int kStageCols = kChunkCols<Format> < 64 ? 64 : kChunkCols<Format>;

template <class Format>
constexpr bool kScalesEachRow = requires { requires Format::kRowsPerScale == 1; };

template <class Format>
constexpr bool kScalesBlocks = PackedRow<Format>::kScaled && !kScalesEachRow<Format>;

// The part of a stage before the inputs, in the order of the consumers. Each has two rows.
template <class Format>
struct alignas(1024) StageWeights {
  static constexpr int kChunks = kStageCols<Format> / kChunkCols<Format>;

  uint4 data[kChunks][2][kConsumers];
  float terms[kConsumers];  // In a job's last stage: a quad's two row scales, and two biases.
  // The aligned words that hold them, or those of the two blocks that each half's rows can touch.
  uint32_t scales[2][kScalesEachRow<Format> ? kConsumers : 2];
};

// The tokens for which there are products. GGUF's many formats have fewer sizes.
__host__ __device__ constexpr int PanelRows(int tokens, bool is_gguf) {
  const int unit = tokens <= (is_gguf ? 16 : 8) ? 8 : 16;
  return CeilDiv(tokens, unit << is_gguf) * (unit << is_gguf);
}

template <class Format>
constexpr bool kIsGguf = std::is_same_v<Format, GgufFormats>;

// These come after the inputs, as a TileLayout's tile for each of the consumers' warps.
template <>
struct alignas(1024) StageWeights<GgufFormats> {
  float terms[kConsumers];
};

struct Division {
  int slabs;
  int steps;        // Stages, over all columns.
  int panel_bytes;  // Of 64 columns of a stage's inputs.
  int stage_bytes;
  int stages;
  // For GGUF's formats:
  int tiles_offset;  // In a stage.
  TileLayout layout;
};

struct alignas(16) Job {
  const std::byte* weight;
  int first;  // Entry.
  int count;  // 0 after a block's last job.
  uint16_t slab;
  uint16_t first_step;
  uint16_t end_step;
  uint16_t splits;
  uint16_t split;
  uint16_t shared_unit;  // Among those that are cut.
};

// The block's job of that number.
__device__ inline Job FindJob(const TiledProduct& product, const Division& division, int number) {
  const bool has_experts = product.tiles != nullptr;
  const int tiles = has_experts ? __ldcg(product.tile_count) : product.num_tiles;
  const int blocks = gridDim.x;
  const int rest = tiles * division.slabs % blocks;
  const int whole = tiles * division.slabs - rest;
  int unit = number * blocks + blockIdx.x;
  Job job{.splits = 1};
  if (unit >= whole) {
    job.splits = min(blocks / max(rest, 1), product.splits);
    if (unit - whole >= rest * job.splits) return {};
    job.split = (unit - whole) / rest;
    job.shared_unit = unit - whole - job.split * rest;
    unit = whole + job.shared_unit;
  }
  job.first_step = division.steps * job.split / job.splits;
  job.end_step = division.steps * (job.split + 1) / job.splits;
  // Blocks that run together share an expert's inputs, or else the weight.
  if (has_experts) {
    const int4 loaded =
        __ldcg(reinterpret_cast<const int4*>(product.tiles) + unit / division.slabs);
    const ExpertTile tile = As<ExpertTile>(&loaded);
    job.slab = unit % division.slabs;
    job.weight = tile.record + product.record_offset;
    job.first = tile.first;
    job.count = tile.count;
  } else {
    job.slab = unit / tiles;
    job.weight = static_cast<const std::byte*>(product.weight.data);
    job.first = unit % tiles * product.tile_tokens;
    job.count = min(product.tile_tokens, product.num_tokens - job.first);
  }
  return job;
}

// The weight's rows for a consumer's upper and lower one. They are two consecutive outputs, or the
// gate and the up of one.
template <class Format>
struct SlabRows {
  __device__ SlabRows(const TiledProduct& product, int slab, unsigned consumer)
      : is_arranged(product.form == TiledProduct::Output::kNextInput),
        gap(product.gated() ? product.weight.rows >> 1 : 1),
        stride(product.gated() ? 1 : 2),
        upper(stride * (slab * (kSlabRows / 2) +
                        (is_arranged ? ColumnAt<Format>(consumer / 4) : consumer / 4))),
        left((product.gated() ? gap : product.weight.rows) - upper) {}

  // Of the consumer that is so many warpgroups further on.
  __device__ int At(int group, int half) const { return upper + Offset(group) + half * gap; }
  __device__ bool Has(int group, int half) const {
    return Offset(group) + half * (stride - 1) < left;
  }
  __device__ int Offset(int group) const {
    constexpr int kPairs = kWarpgroupSize / 4;
    return is_arranged ? ColumnAt<Format>(kPairs * group) : stride * kPairs * group;
  }

  bool is_arranged;
  int gap;
  int stride;
  int upper;
  int left;
};

// A place in the ring of stages, in shared memory.
struct Ring {
  __device__ PhaseBarrier Filled() const { return {barrier}; }
  __device__ PhaseBarrier Emptied() const { return {barrier + 8}; }
  __device__ void Advance() {
    stage += division.stage_bytes;
    barrier += 16;
    if (stage != end) return;
    stage -= division.stages * division.stage_bytes;
    barrier -= division.stages * 16;
    parity ^= 1;
  }

  const Division& division;
  uint32_t stage;
  uint32_t end;
  uint32_t barrier;
  int parity = 0;
};

}  // namespace sluice::cuda
