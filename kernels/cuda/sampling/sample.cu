// SampleOp, which is bound by latency.
//
// The first kernel reads every logit once, over the whole GPU, and summarises each chunk of them.
// The second has a block for each row. It reads only the chunks whose best token can pass the
// filters, and finds each filter's threshold by radix selection, without sorting.

#include <cub/block/block_scan.cuh>

#include "kernels/cuda/ops.h"
#include "kernels/cuda/runtime/launch.cuh"
#include "kernels/cuda/runtime/warp.cuh"

namespace sluice::cuda {
namespace {

constexpr int kChunk = 256;  // Tokens, and the threads of a block that summarises.
constexpr int kBlockTokens = kChunk * kChunk / kWarpSize;
constexpr int kThreads = 1024;

struct ChunkSummary {
  float best_score;
  float best_logit;
  float sum;  // Of exp(logit - best_logit). NaN if a logit is not finite.
};

struct Buffers {
  Buffers(const SampleOp& op, Scratch& scratch)
      : num_chunks(CeilDiv(op.logits.cols, kChunk)),
        chunks(scratch.Take<ChunkSummary>(static_cast<size_t>(op.logits.rows) * num_chunks)),
        scores(scratch.Take<float>(static_cast<size_t>(op.logits.rows) * op.logits.cols)) {}

  int num_chunks;
  ChunkSummary* chunks;
  float* scores;  // Only for the rows where they differ from the logits.
};

// A warp takes a chunk.
__global__ void __launch_bounds__(kChunk) Summarize(SampleOp op, Buffers buffers) {
  __shared__ float biases[kBlockTokens];
  LetNextKernelStart();
  const SampleRow row = op.rows[blockIdx.y];
  const size_t vocab = op.logits.cols;
  const int block_start = blockIdx.x * kBlockTokens;
  if (IsAdjusted(row)) {
    for (int i = threadIdx.x; i < kBlockTokens; i += kChunk) biases[i] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < row.num_biases; i += kChunk) {
      const LogitBias entry = op.biases[row.first_bias + i];
      const int at = entry.token - block_start;
      if (at >= 0 && at < kBlockTokens) biases[at] = entry.bias;
    }
    __syncthreads();
  }
  AwaitEarlierKernels();

  const int start = block_start + Warp() * kChunk;
  if (start >= vocab) return;
  float logits[kChunk / kWarpSize];
  ChunkSummary summary = {-INFINITY, -INFINITY, 0};
#pragma unroll
  for (int i = 0; i < kChunk / kWarpSize; ++i) {
    const int token = start + i * kWarpSize + Lane();
    logits[i] = token < vocab
                    ? static_cast<const float*>(op.logits.data)[blockIdx.y * vocab + token]
                    : -INFINITY;
  }
#pragma unroll
  for (int i = 0; i < kChunk / kWarpSize; ++i) {
    const int token = start + i * kWarpSize + Lane();
    if (token >= vocab) continue;
    float score = logits[i];
    if (IsAdjusted(row)) {
      const TokenCount seen = HasPenalty(row) ? op.Seen(row, token) : 0;
      score = Penalize(score + biases[token - block_start], seen, row);
      if (row.mask != kNoMask && !Allows(op.mask_of(row), token)) score = kMaskedScore;
      buffers.scores[blockIdx.y * vocab + token] = score;
    }
    summary.best_score = fmaxf(summary.best_score, score);
    summary.best_logit = fmaxf(summary.best_logit, logits[i]);
    if (!isfinite(logits[i])) summary.sum = NAN;
  }
  summary.best_score = WarpMax(summary.best_score);
  summary.best_logit = WarpMax(summary.best_logit);
#pragma unroll
  for (const float logit : logits) summary.sum += __expf(logit - summary.best_logit);
  summary.sum = WarpSum(summary.sum);
  if (Lane() == 0) buffers.chunks[blockIdx.y * buffers.num_chunks + start / kChunk] = summary;
}

// A value and where it stands. Among equal values, the lowest index is the better.
struct Best {
  __device__ bool Beats(Best other) const {
    return value > other.value || (value == other.value && index < other.index);
  }
  __device__ void Offer(Best other) {
    if (other.Beats(*this)) *this = other;
  }
  __device__ Best OfWarp() const {
    const float top = WarpMax(value);
    return {top, __reduce_min_sync(kAllLanes, value == top ? index : INT_MAX)};
  }
  __device__ Best OfBlock() const {
    __shared__ float values[kWarpSize];
    __shared__ int indices[kWarpSize];
    const Best mine = OfWarp();
    __syncthreads();
    if (Lane() == 0) values[Warp()] = mine.value, indices[Warp()] = mine.index;
    __syncthreads();
    return Best{values[Lane()], indices[Lane()]}.OfWarp();
  }

  float value = -INFINITY;
  int index = INT_MAX;
};

// How far a score is below the best, in fixed point. Unlike a float's, its leading digits spread
// the tokens over many bins.
using Gap = uint32_t;
constexpr Gap kWidestGap = 0xFFFFFFFE;  // What saturates above this can never be drawn.
constexpr float kGapsPerNat = 0x1p32F / kNoiseRange;

// Masses are integers, so that their sums do not depend on the order of the atomics.
using Mass = unsigned long long;

// The least gap within which the items' weights reach target_of(their total), or kWidestGap if they
// do not. visit(f) calls f(gap, weight) for each item. With fewer than 3 digits, an upper bound.
template <class Weight, class Visit, class Target>
__device__ Gap SelectGap(int digits, Visit visit, Target target_of) {
  using Scan = cub::BlockScan<Weight, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Scan::TempStorage scan;
  __shared__ Weight bins[2 * kThreads];
  __shared__ int found_bin;
  __shared__ Weight found_before;

  Gap low = 0;
  Gap width = kWidestGap;
  Weight target = 0;
  for (int digit = 0; digit < digits; ++digit) {
    const int shift = max(21 - 11 * digit, 0);
    bins[2 * threadIdx.x] = bins[2 * threadIdx.x + 1] = 0;
    __syncthreads();
    visit([&](Gap gap, Weight weight) {
      if (gap - low <= width) atomicAdd(&bins[(gap - low) >> shift], weight);
    });
    __syncthreads();
    const Weight even = bins[2 * threadIdx.x];
    const Weight both = even + bins[2 * threadIdx.x + 1];
    Weight before;
    Weight total;
    Scan(scan).ExclusiveSum(both, before, total);
    if (digit == 0) target = target_of(total);
    if (target > total) return kWidestGap;
    if (before < target && target <= before + both) {
      const bool odd = target > before + even;
      found_bin = 2 * threadIdx.x + odd;
      found_before = odd ? before + even : before;
    }
    __syncthreads();
    low += static_cast<Gap>(found_bin) << shift;
    width = min((Gap{1} << shift) - 1, kWidestGap - low);
    target -= found_before;
  }
  return low + width;
}

// The tokens of one row that are still in the running.
struct Candidates {
  __device__ Gap GapOf(float score) const {
    return __float2uint_rz((best - score) / temperature * kGapsPerNat);
  }

  // Lists the chunks that have a token within the limit.
  __device__ void List(const ChunkSummary* chunks, int num_chunks) {
    __shared__ int count;
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < num_chunks; i += kThreads) {
      if (GapOf(chunks[i].best_score) <= limit) listed[atomicAdd(&count, 1)] = i;
    }
    __syncthreads();
    num_listed = count;
  }

  template <class Body>
  __device__ void ForEach(Body body) const {
#pragma unroll 4
    for (int i = threadIdx.x; i < num_listed * kChunk; i += kThreads) {
      const int token = listed[i / kChunk] * kChunk + i % kChunk;
      const Gap gap = token < vocab ? GapOf(scores[token]) : kWidestGap + 1;
      if (gap <= limit) body(token, gap, gap * (-1 / kGapsPerNat));
    }
  }

  const float* scores;
  int vocab;
  float best;
  float temperature;
  int* listed;
  int num_listed = 0;
  Gap limit = kWidestGap;
};

__device__ Mass MassOf(float nats) { return __float2ull_rn(__expf(nats) * 0x1p40F); }
__device__ Mass ShareOf(Mass total, float top_p) {
  return max(__double2ull_ru(static_cast<double>(total) * top_p), Mass{1});
}

// Applies top_k and top_p as SelectGap would, but in one step, with a thread for each candidate.
// Returns false if there are too many.
__device__ bool FilterFew(const SampleRow& row, Candidates& candidates) {
  constexpr int kMost = 128;
  __shared__ Gap gaps[kMost];
  __shared__ Mass masses[kMost];
  __shared__ int count;
  __shared__ Gap limit;
  __shared__ Mass total;
  if (threadIdx.x == 0) count = 0, limit = 0, total = 0;
  __syncthreads();
  candidates.ForEach([&](int, Gap gap, float nats) {
    if (const int at = atomicAdd(&count, 1); at < kMost) gaps[at] = gap, masses[at] = MassOf(nats);
  });
  __syncthreads();
  if (count > kMost) return false;
  int better = 0;
  Mass before = 0;
#pragma unroll 4
  for (int i = 0; i < count && threadIdx.x < count; ++i) {
    if (gaps[i] < gaps[threadIdx.x]) ++better, before += masses[i];
  }
  const bool in_top_k = threadIdx.x < count && better < row.top_k;
  if (in_top_k) atomicAdd(&total, masses[threadIdx.x]);
  __syncthreads();
  if (in_top_k && (row.top_p >= 1 || before < ShareOf(total, row.top_p)))
    atomicMax(&limit, gaps[threadIdx.x]);
  __syncthreads();
  candidates.limit = limit;
  return true;
}

__device__ int Draw(const SampleRow& row, Candidates candidates, const ChunkSummary* chunks,
                    int num_chunks) {
  const auto top_k = [&](unsigned) { return static_cast<unsigned>(row.top_k); };
  if (row.top_k > 0) {
    // The k-th best of the chunks' best tokens is no better than the k-th best token.
    const auto visit = [&](auto add) {
      for (int i = threadIdx.x; i < num_chunks; i += kThreads)
        add(candidates.GapOf(chunks[i].best_score), 1);
    };
    candidates.limit = SelectGap<unsigned>(1, visit, top_k);
  }
  candidates.List(chunks, num_chunks);
  const bool filtered = row.top_k > 0 && FilterFew(row, candidates);
  if (row.top_k > 0 && !filtered) {
    const auto visit = [&](auto add) {
      candidates.ForEach([&](int, Gap gap, float) { add(gap, 1); });
    };
    candidates.limit = SelectGap<unsigned>(3, visit, top_k);
  }
  if (row.top_p < 1 && !filtered) {
    const auto visit = [&](auto add) {
      candidates.ForEach([&](int, Gap gap, float nats) { add(gap, MassOf(nats)); });
    };
    candidates.limit =
        SelectGap<Mass>(3, visit, [&](Mass total) { return ShareOf(total, row.top_p); });
  }
  if (row.min_p > 0) {
    candidates.limit = min(candidates.limit, __float2uint_rz(-logf(row.min_p) * kGapsPerNat));
  }
  Best drawn;
  candidates.ForEach([&](int token, Gap, float nats) {
    drawn.Offer({nats + GumbelNoise(row.seed, row.position, token), token});
  });
  return drawn.OfBlock().index;
}

// With one warp: the best token of a chunk, among those that `after` beats.
__device__ Best BestOfChunk(const float* values, int vocab, int chunk, Best after) {
  Best best;
#pragma unroll
  for (int i = 0; i < kChunk; i += kWarpSize) {
    const int token = chunk * kChunk + i + Lane();
    if (token < vocab && after.Beats({values[token], token})) best.Offer({values[token], token});
  }
  return best.OfWarp();
}

// With one warp. `tops` has room for each chunk's best logit that is not yet reported.
__device__ void WriteTopLogprobs(const float* logits, int vocab, const ChunkSummary* chunks,
                                 int num_chunks, int count, float log_sum, float* tops,
                                 SampleResult& result) {
  for (int i = Lane(); i < num_chunks; i += kWarpSize) tops[i] = chunks[i].best_logit;
  Best latest = {INFINITY, 0};
  for (int rank = 0; rank < count; ++rank) {
    Best chunk;
    for (int i = Lane(); i < num_chunks; i += kWarpSize) chunk.Offer({tops[i], i});
    chunk = chunk.OfWarp();
    latest = BestOfChunk(logits, vocab, chunk.index, latest);
    const float next = BestOfChunk(logits, vocab, chunk.index, latest).value;
    if (Lane() == chunk.index % kWarpSize) {
      tops[chunk.index] = next;
      result.top_ids[rank] = latest.index;
      result.top_logprobs[rank] = latest.value - log_sum;
    }
  }
}

__global__ void __launch_bounds__(kThreads, 1) Sample(SampleOp op, Buffers buffers) {
  extern __shared__ int per_chunk[];
  LetNextKernelStart();
  const SampleRow row = op.rows[blockIdx.x];
  const int vocab = op.logits.cols;
  const size_t row_start = static_cast<size_t>(blockIdx.x) * vocab;
  const float* logits = static_cast<const float*>(op.logits.data) + row_start;
  const float* scores = IsAdjusted(row) ? buffers.scores + row_start : logits;
  const int num_chunks = buffers.num_chunks;
  const ChunkSummary* chunks = buffers.chunks + blockIdx.x * num_chunks;
  AwaitEarlierKernels();

  Best best_score;
  Best best_logit;
  for (int i = threadIdx.x; i < num_chunks; i += kThreads) {
    best_score.Offer({chunks[i].best_score, i});
    best_logit.Offer({chunks[i].best_logit, i});
  }
  best_score = best_score.OfBlock();
  const float top = best_logit.OfBlock().value;
  float sum = 0;
  for (int i = threadIdx.x; i < num_chunks; i += kThreads) {
    sum += chunks[i].sum * __expf(chunks[i].best_logit - top);
  }
  const float log_sum = top + logf(BlockSum(sum));

  int token = row.given_token;
  if (!isfinite(log_sum)) {
    token = kNoToken;
  } else if (token == kNoToken && row.temperature == 0) {
    token = BestOfChunk(scores, vocab, best_score.index, {INFINITY, 0}).index;
  } else if (token == kNoToken) {
    token = Draw(row, {scores, vocab, best_score.value, row.temperature, per_chunk}, chunks,
                 num_chunks);
  }

  SampleResult& result = op.results[blockIdx.x];
  if (threadIdx.x == 0) {
    result.token = token;
    op.Keep(row, token);
  }
  if (token == kNoToken || Warp() > 0) return;
  if (Lane() == 0) result.logprob = logits[token] - log_sum;
  if (row.top_logprobs > 0) {
    WriteTopLogprobs(logits, vocab, chunks, num_chunks, min(row.top_logprobs, vocab), log_sum,
                     reinterpret_cast<float*>(per_chunk), result);
  }
}

// A thread takes an entry. The first of a cell's entries counts them all.
__global__ void Count(CountOp op) {
  BeginKernel();
  const int own = blockIdx.x * blockDim.x + threadIdx.x;
  if (own >= op.num_cells) return;
  const int64_t cell = op.cells[own];
  TokenCount seen = op.counts[cell];
  for (int i = 0; i < op.num_cells; ++i) {
    if (op.cells[i] != cell) continue;
    if (i < own) return;
    seen = CountOneMore(seen);
  }
  op.counts[cell] = seen;
}

}  // namespace

void Run(const Queue& queue, const CountOp& op, Scratch) {
  Launch(queue, Count, {CeilDiv(op.num_cells, kChunk), kChunk}, op);
}

size_t ScratchBytes(const Queue&, const SampleOp& op) { return MeasureScratch<Buffers>(op); }

void Run(const Queue& queue, const SampleOp& op, Scratch scratch) {
  const Buffers buffers(op, scratch);
  const int rows = op.logits.rows;
  Launch(queue, Summarize, {dim3(CeilDiv(op.logits.cols, kBlockTokens), rows), kChunk}, op,
         buffers);
  Launch(queue, Sample, {rows, kThreads, buffers.num_chunks * sizeof(int)}, op, buffers);
}

}  // namespace sluice::cuda
