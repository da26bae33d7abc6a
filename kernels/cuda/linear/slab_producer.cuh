// The warpgroup of the product by slabs that fills the stages. It shares the issue slots with
// those that unpack, so each of its instructions counts.
#pragma once

#include "kernels/cuda/linear/slab_jobs.cuh"

namespace sluice::cuda {

constexpr int kConsumerGroups = kConsumers / kWarpgroupSize;

// A thread copies for one consumer of each warpgroup.
template <class Format>
class WeightCopies {
 public:
  __device__ WeightCopies(const TiledProduct& product, const Division&) : product_(product) {}

  // A bit for each of its rows.
  __device__ unsigned present() const { return present_; }
  // The first so many are not ragged.
  __device__ int CountWholeSteps() const {
    return __all_sync(kAllLanes, present_ == 0xFF) ? product_.weight.cols / kStageCols<Format> : 0;
  }

  __device__ void PointAt(const Job& job) {
    const Weight weight = product_.weight.At(job.weight);
    const SlabRows<Format> rows(product_, job.slab, thread_);
    words_ = &As<uint32_t>(job.weight);
    present_ = 0;
#pragma unroll
    for (int i = 0; i < 2 * kConsumerGroups; ++i) {
      const PackedRow<Format> row(weight, rows.At(i / 2, i % 2));
      parts_[i] = row.Part(weight, thread_ % 4);
      if constexpr (kScalesEachRow<Format>) scales_[i] = WordOf(row, thread_ % 4);
      present_ |= (rows.Has(i / 2, i % 2) ? 1 : 0) << i;
    }
    if constexpr (kScalesBlocks<Format>) {
      const int row = SlabRows<Format>(product_, job.slab, 0).At(0, thread_ / 2 % 2) +
                      thread_ % 2 * kFp8BlockSize;
      scales_[0] = WordOf({weight, min(row, weight.rows - 1)}, 0);
    }
  }

  // What a ragged weight lacks becomes zeros.
  template <bool kRagged>
  __device__ void Fetch(unsigned step, uint32_t stage) const {
    const unsigned first = 4 * Weights::kChunks * step;
    const int left =
        static_cast<unsigned>(product_.weight.cols) / kLaneCols<Format> - first - thread_ % 4;
    const uint32_t* words = words_;
    if constexpr (PackedRow<Format>::kScaled)
      words +=
          PackedRow<Format>::ScaleOf(product_.weight, first) * sizeof(typename Format::Scale) / 4;
#pragma unroll
    for (int i = 0; i < 2 * kConsumerGroups; ++i) {
      const unsigned consumer = i % 2 * kConsumers + i / 2 * kWarpgroupSize + thread_;
#pragma unroll
      for (int chunk = 0; chunk < Weights::kChunks; ++chunk) {
        const bool valid = !kRagged || ((present_ >> i & 1) != 0 && 4 * chunk < left);
        CopyStreaming(stage + sizeof(uint4) * (2 * kConsumers * chunk + consumer),
                      parts_[i] + first + 4 * chunk, valid);
        if constexpr (kScalesEachRow<Format>)
          CopyWordAsync(stage + offsetof(Weights, scales) + 4 * consumer, words + scales_[i],
                        valid);
      }
    }
    // Many lanes' copies of one word would take turns.
    if (kScalesBlocks<Format> && thread_ < 4)
      CopyWordAsync(stage + offsetof(Weights, scales) + 4 * thread_, words + scales_[0], true);
  }

 private:
  using Weights = StageWeights<Format>;

  // That holds a scale, counted from the weight's start.
  __device__ unsigned WordOf(const PackedRow<Format>& row, unsigned part) const {
    return reinterpret_cast<uintptr_t>(row.Scale(product_.weight.At(nullptr), part)) / 4;
  }

  const TiledProduct& product_;
  unsigned thread_ = threadIdx.x % kWarpgroupSize;
  // Of its rows, at the first column.
  const uint4* parts_[2 * kConsumerGroups];
  const uint32_t* words_;
  unsigned scales_[2 * kConsumerGroups];
  unsigned present_;
};

// Rows past the weight's last repeat it.
template <>
class WeightCopies<GgufFormats> {
 public:
  __device__ WeightCopies(const TiledProduct& product, const Division& division)
      : product_(product), division_(division) {}

  __device__ unsigned present() const { return present_; }
  __device__ int CountWholeSteps() const { return 0; }

  __device__ void PointAt(const Job& job) {
    const SlabRows<GgufFormats> rows(product_, job.slab, thread_);
    record_ = job.weight;
    present_ = 0;
#pragma unroll
    for (int i = 0; i < 2 * kConsumerGroups; ++i) {
      rows_[i] = min(rows.At(i / 2, i % 2), product_.weight.rows - 1);
      present_ |= (rows.Has(i / 2, i % 2) ? 1 : 0) << i;
    }
  }

  template <bool kRagged>
  __device__ void Fetch(unsigned step, uint32_t stage) const {
    const TileLayout& layout = division_.layout;
#pragma unroll
    for (int i = 0; i < 2 * kConsumerGroups; ++i) {
      const unsigned warp = (i / 2 * kWarpgroupSize + thread_) / kWarpSize;
      CopyTileRow(layout, record_, {rows_[i], step, i % 2 * 8 + thread_ % kWarpSize / 4},
                  stage + division_.tiles_offset + warp * layout.bytes);
    }
  }

 private:
  const TiledProduct& product_;
  const Division& division_;
  unsigned thread_ = threadIdx.x % kWarpgroupSize;
  const std::byte* record_;
  unsigned rows_[2 * kConsumerGroups];
  unsigned present_;
};

template <class Format>
class Producer {
 public:
  __device__ Producer(const TiledProduct& product, const Ring& ring)
      : product_(product), ring_(ring) {}

  __device__ __forceinline__ void Run(const Job* job) {
    if (job->count == 0) return AwaitEarlierKernels();
    // The first weights need not wait for the inputs.
    int input_row = InputRowOf(*job);
    weights_.PointAt(*job);
    int ahead = min(job->end_step - job->first_step, ring_.division.stages);
#pragma unroll 1
    for (int i = 0; i < ahead; ++i)
      weights_.template Fetch<true>(job->first_step + i,
                                    ring_.stage + i * ring_.division.stage_bytes);
    AwaitEarlierKernels();
    while (true) {
      // A load returns only after the copies before it, so it is begun a whole job ahead.
      PointAtInputs(input_row);
      input_row = InputRowOf(job[1]);
      const int count = job->count;
      const int whole_steps = weights_.CountWholeSteps();
      for (int step = job->first_step, end = job->end_step; step < end; ++step, --ahead) {
        ring_.Emptied().Await(ring_.parity ^ 1);
        if (ahead <= 0 && step < whole_steps) {
          weights_.template Fetch<false>(step, ring_.stage);
        } else if (ahead <= 0) {
          weights_.template Fetch<true>(step, ring_.stage);
        }
        FetchInputs(step, count);
        if (step + 1 == end) FetchTerms(*job);
        ring_.Filled().ArriveAfterCopies();
        ring_.Advance();
      }
      if ((++job)->count == 0) break;
      weights_.PointAt(*job);
    }
    CommitCopies();
    AwaitCopies<0>();
  }

 private:
  using Weights = StageWeights<Format>;

  // A warp copies four tokens of every 16, and a lane knows the row of one.
  __device__ int InputRowOf(const Job& job) const {
    const int token = Lane() / 4 * 16 + thread_ / kWarpSize * 4 + Lane() % 4;
    const bool listed = product_.input_rows != nullptr && token < job.count;
    return listed ? __ldcg(product_.input_rows + job.first + token) : job.first + token;
  }

  __device__ void PointAtInputs(unsigned input_row) {
    const unsigned first = input_row * (ArrangedCols(product_.weight.cols) / 8);
#pragma unroll
    for (int i = 0; i < kMaxTileTokens / 16; ++i)
      inputs_[i] = __shfl_sync(kAllLanes, first, 4 * i + Lane() / 8) + thread_ % 8;
  }

  __device__ void FetchInputs(unsigned step, int count) const {
    const uint4* from = static_cast<const uint4*>(product_.input) + step * (kStageCols<Format> / 8);
    const int own = count - static_cast<int>(thread_ / 8);
    const uint32_t to = ring_.stage + sizeof(Weights) + SwizzledOffset(thread_ / 8, thread_ % 8);
#pragma unroll
    for (int i = 0; i < kMaxTileTokens / 16; ++i) {
      if ((i == 1 || i == 4) && 16 * i >= count) break;
#pragma unroll
      for (int panel = 0; panel < kStageCols<Format> / 64; ++panel) {
        CopyAsyncIf(16 * i < own,
                    to + panel * ring_.division.panel_bytes + SwizzledOffset(16 * i, 0),
                    from + inputs_[i] + 8 * panel);
      }
    }
  }

  __device__ void FetchTerms(const Job& job) const {
    const float* terms = nullptr;
    if (thread_ % 4 >= 2) {
      terms = product_.bias_offset == 0
                  ? product_.bias
                  : &As<float>(job.weight + product_.bias_offset - product_.record_offset);
    } else if constexpr (requires { Format::kWithRowScales; }) {
      Weight weight = product_.weight;
      weight.format = Format::kWithRowScales;
      terms = &As<float>(job.weight + RowScalesOffset(weight));
    }
    const unsigned present = terms != nullptr ? weights_.present() >> thread_ % 2 : 0;
    if (terms == nullptr) terms = &As<float>(job.weight);
    const SlabRows<Format> rows(product_, job.slab, thread_);
#pragma unroll
    for (int group = 0; group < kConsumerGroups; ++group) {
      CopyWordAsync(ring_.stage + offsetof(Weights, terms) + 4 * (group * kWarpgroupSize + thread_),
                    terms + rows.At(group, thread_ % 2), (present >> 2 * group & 1) != 0);
    }
  }

  const TiledProduct& product_;
  Ring ring_;
  WeightCopies<Format> weights_{product_, ring_.division};
  unsigned thread_ = threadIdx.x % kWarpgroupSize;
  unsigned inputs_[kMaxTileTokens / 16];  // The first pieces to copy.
};

}  // namespace sluice::cuda
