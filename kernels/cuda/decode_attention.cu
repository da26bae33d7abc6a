// AttentionOp for spans of one token, whole in one kernel. It is bound by reading the cache, and
// for short contexts by latency.
//
// A block takes up to eight query heads that share a KV head, and one split of the context. Each of
// its warps takes a page at a time, from global memory straight into tensor-core operands. The last
// block of a head group to finish merges the splits.

#include <algorithm>

#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/ops.h"

namespace sluice::cuda {
namespace {

constexpr int kHeads = 8;
constexpr int kMaxSplits = 64;
// However large the batch, so that one long context among short ones does not hold up the step.
constexpr int kMinSplits = 8;

template <int kDim>
constexpr int kWarps = kDim <= 128 ? 8 : 4;

struct Division {
  int head_tiles;  // For each KV head.
  int groups;      // Decodes times KV heads times head tiles.
  int splits;
  int min_pages;  // Of a split.
};

int WantedBlocks(const Queue& queue) { return 2 * queue.num_multiprocessors; }

Division Divide(const Queue& queue, const AttentionOp& op) {
  const int head_tiles = CeilDiv(op.num_heads / op.num_kv_heads, kHeads);
  const int groups = op.batch.num_decodes * op.num_kv_heads * head_tiles;
  const int filling = WantedBlocks(queue) / std::max(groups, 1);
  return {head_tiles, groups, std::clamp(filling, kMinSplits, kMaxSplits),
          filling >= kMinSplits ? 8 : 64 / std::max(filling, 1)};
}

// A softmax-weighted sum over part of the context, not yet divided by its total weight.
template <int kDim>
struct Partial {
  float sum[kHeads][kDim + 4];  // Padded to spread the heads over the banks.
  float top[kHeads];            // The weights are 2^(score - top).
  float weight[kHeads];
};

// A warp's running Partial. Scores have a head in each row; sums are transposed, with a head in
// each column, which halves their registers and takes the scores as they come.
template <int kDim>
class PageReader {
 public:
  // Takes the page's tokens from `begin` up to `end`.
  template <class Cell>
  __device__ void Read(const AttentionOp& op, const Bf16 (*queries)[kDim + 32], const Cell* keys,
                       int begin, int end) {
    const auto load = [&](const Cell* rows, int token, int col) {
      const bool valid = token >= begin && token < end && col < op.head_dim;
      return LoadCells(rows + token * op.head_dim + col, valid);
    };
    const int tokens[4] = {2 * t_, 2 * t_ + 1, 2 * t_ + 8, 2 * t_ + 9};
    uint4 k[kDim / 32][2];
    uint4 v[kDim / 64][4];
#pragma unroll
    for (int i = 0; i < kDim / 16; ++i)
      k[i / 2][i % 2] = load(keys, i % 2 * 8 + g_, i / 2 * 32 + 8 * t_);
#pragma unroll
    for (int i = 0; i < kDim / 16; ++i) {
      v[i / 4][i % 4] = load(keys + kPageTokens * op.head_dim, tokens[i % 4], i / 4 * 64 + 8 * g_);
    }

    float4 products[2] = {};
#pragma unroll
    for (int i = 0; i < kDim / 32; ++i) {
      const uint4 q = As<uint4>(&queries[g_][i * 32 + 8 * t_]);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Mma(products[half], {q.x, 0, q.y, 0}, k[i][half].x, k[i][half].y);
        Mma(products[half], {q.z, 0, q.w, 0}, k[i][half].z, k[i][half].w);
      }
    }
    float scores[4] = {products[0].x, products[0].y, products[1].x, products[1].y};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      scores[i] =
          tokens[i] >= begin && tokens[i] < end ? scores[i] * (op.scale * kLog2E) : -INFINITY;
    }
    Accumulate(scores, v);
  }

  __device__ void Write(Partial<kDim>& out) const {
#pragma unroll
    for (int i = 0; i < kDim / 16; ++i) {
      const int col = i / 4 * 64 + 8 * g_ + i % 4 * 2;
      As<float2>(&out.sum[2 * t_][col]) = {sums_[i].x, sums_[i].z};
      As<float2>(&out.sum[2 * t_ + 1][col]) = {sums_[i].y, sums_[i].w};
    }
    const float weight = WarpSum<4>(weight_);
    if (t_ == 0) {
      out.top[g_] = top_;
      out.weight[g_] = weight;
    }
  }

 private:
  __device__ void Accumulate(float (&scores)[4], const uint4 (&v)[kDim / 64][4]) {
    const float top =
        fmaxf(top_, WarpMax<4>(fmaxf(fmaxf(scores[0], scores[1]), fmaxf(scores[2], scores[3]))));
    const float shrink = Exp2(top_ - top);
    top_ = top;
    weight_ *= shrink;
#pragma unroll
    for (float& score : scores) weight_ += score = Exp2(score - top);
    const float even = __shfl_sync(kAllLanes, shrink, 8 * t_);
    const float odd = __shfl_sync(kAllLanes, shrink, 8 * t_ + 4);
#pragma unroll
    for (int i = 0; i < kDim / 16; ++i) {
      const auto pair = [&](int token) {
        return reinterpret_cast<const uint32_t*>(&v[i / 4][token])[i % 4];
      };
      const uint4 values = {Lows(pair(0), pair(1)), Highs(pair(0), pair(1)), Lows(pair(2), pair(3)),
                            Highs(pair(2), pair(3))};
      sums_[i] = sums_[i] * float4{even, odd, even, odd};
      Mma(sums_[i], values, Pack(scores[0], scores[1]), Pack(scores[2], scores[3]));
    }
  }

  const int g_ = Lane() / 4;
  const int t_ = Lane() % 4;
  float4 sums_[kDim / 16] = {};
  float top_ = kNoScore;
  float weight_ = 0;
};

// Four elements of one head, merged over several Partials.
struct Merged {
  __device__ void Add(float other_top, float other_weight, float4 other_sum) {
    const float new_top = fmaxf(top, other_top);
    const float mine = Exp2(top - new_top);
    const float other = Exp2(other_top - new_top);
    top = new_top;
    weight = weight * mine + other_weight * other;
    sum = sum * mine + other_sum * other;
  }

  float top = kNoScore;
  float weight = 0;
  float4 sum = {};
};

template <int kDim, class Cell>
__global__ void __launch_bounds__(kWarps<kDim>* kWarpSize, 2)
    DecodeAttention(AttentionOp op, Division division, Partial<kDim>* partials, int* counters) {
  __shared__ alignas(16) Bf16 queries[kHeads][kDim + 32];
  __shared__ alignas(16) Partial<kDim> of_warp[kWarps<kDim>];
  LetNextKernelStart();

  const int group = blockIdx.x;
  const int split = blockIdx.y;
  const int kv_head = group / division.head_tiles % op.num_kv_heads;
  const int heads_per_kv = op.num_heads / op.num_kv_heads;
  const int skipped_heads = group % division.head_tiles * kHeads;
  const int first_head = kv_head * heads_per_kv + skipped_heads;
  const int num_heads = min(kHeads, heads_per_kv - skipped_heads);
  const SequenceSpan span = op.batch.spans[group / division.head_tiles / op.num_kv_heads];
  const int32_t* blocks = op.batch.blocks + span.first_page;

  const int begin = FirstVisible(op, span.position);
  const int last_page = span.position / kPageTokens;
  const int num_pages = last_page + 1 - begin / kPageTokens;
  const int pages_per_split = max(division.min_pages, CeilDiv(num_pages, division.splits));
  const int num_splits = CeilDiv(num_pages, pages_per_split);
  if (split >= num_splits) return;
  const int first_page = begin / kPageTokens + split * pages_per_split;
  const int end_page = min(first_page + pages_per_split, last_page + 1);

  int block = blocks[min(first_page + Warp(), last_page)];
  for (int i = 64 * Lane(); i < 2 * kPageTokens * op.head_dim; i += 64 * kWarpSize) {
    PrefetchLine(KeysOf<Cell>(op, block, kv_head) + i);
  }
  const int last_block = blocks[last_page];
  const HeadRotation<kDim> rotation(op, span.position);
  for (int i = threadIdx.x; i < sizeof(queries) / 16; i += blockDim.x)
    As<uint4>(&queries[0][0] + 8 * i) = {};
  __syncthreads();
  AwaitEarlierKernels();

  if (Warp() == kWarps<kDim> - 1 && split == num_splits - 1) {
    WriteToCache<Cell>(op, rotation, span.first_row, kv_head, last_block, span.position);
  }
  for (int head = Warp(); head < num_heads; head += kWarps<kDim>) {
    rotation.Apply(HeadOf(op, span.first_row, first_head + head), op.query_norm, queries[head]);
  }
  __syncthreads();

  PageReader<kDim> reader;
  for (int page = first_page + Warp(); page < end_page; page += kWarps<kDim>) {
    const Cell* keys = KeysOf<Cell>(op, block, kv_head);
    block = blocks[min(page + kWarps<kDim>, last_page)];
    reader.Read(op, queries, keys, begin - page * kPageTokens,
                span.position + 1 - page * kPageTokens);
  }
  reader.Write(of_warp[Warp()]);
  __syncthreads();

  const auto for_each_element = [&](auto body) {
    for (int i = 4 * threadIdx.x; i < num_heads * op.head_dim; i += 4 * blockDim.x) {
      body(i / op.head_dim, i % op.head_dim);
    }
  };
  const auto write_output = [&](int head, int col, const Merged& merged) {
    const float4 y = merged.sum * (1 / merged.weight);
    WriteOutput(op, span.first_row, first_head + head, col, {y.x, y.y});
    WriteOutput(op, span.first_row, first_head + head, col + 2, {y.z, y.w});
  };
  partials += group * division.splits;
  for_each_element([&](int head, int col) {
    Merged merged;
#pragma unroll
    for (const Partial<kDim>& part : of_warp) {
      merged.Add(part.top[head], part.weight[head], As<float4>(&part.sum[head][col]));
    }
    if (num_splits == 1) return write_output(head, col, merged);
    As<float4>(&partials[split].sum[head][col]) = merged.sum;
    if (col == 0) {
      partials[split].top[head] = merged.top;
      partials[split].weight[head] = merged.weight;
    }
  });
  if (num_splits == 1 || !IsLastToArrive(counters + group, num_splits)) return;
  for_each_element([&](int head, int col) {
    Merged merged;
#pragma unroll 8
    for (int i = 0; i < num_splits; ++i) {
      const Partial<kDim>& part = partials[i];
      merged.Add(__ldcg(&part.top[head]), __ldcg(&part.weight[head]),
                 __ldcg(&As<float4>(&part.sum[head][col])));
    }
    write_output(head, col, merged);
  });
}

}  // namespace

size_t ScratchBytes(const Queue& queue, const AttentionOp& op) {
  // A bound on groups times splits that never falls as the batch grows.
  const size_t partials = std::max(WantedBlocks(queue), Divide(queue, op).groups * kMinSplits);
  size_t bytes = 0;
  WithHeadType(op, [&]<int kDim, class>() { bytes = partials * sizeof(Partial<kDim>); });
  return bytes;
}

void Run(const Queue& queue, const AttentionOp& op, Scratch scratch) {
  // Decodes may read pages that the other spans write, so they come second.
  if (op.batch.num_spans > op.batch.num_decodes) RunPrefillAttention(queue, op);
  if (op.batch.num_decodes == 0) return;
  const Division division = Divide(queue, op);
  WithHeadType(op, [&]<int kDim, class Cell>() {
    Launch(queue, DecodeAttention<kDim, Cell>,
           {dim3(division.groups, division.splits), kWarps<kDim> * kWarpSize}, op, division,
           scratch.Take<Partial<kDim>>(division.groups * division.splits), queue.counters);
  });
}

}  // namespace sluice::cuda
