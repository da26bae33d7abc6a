// AttentionOp for spans of one token, whole in one kernel. It is bound by reading the cache, and
// for short contexts by latency.
//
// A block takes up to eight query heads that share a KV head, and one split of the context. Each of
// its warps takes a page at a time, from global memory straight into tensor-core operands, and has
// its first page there before the queries exist. A small batch fills the GPU with splits, which a
// second kernel merges. In a large one splits are rare, and the last block of a head group to
// finish merges them. With heads of 512, two warps make one reader of pages: each takes half of the
// elements, and they add up their scores.

#include <algorithm>
#include <bit>

#include "kernels/cuda/attention/attention.cuh"
#include "kernels/cuda/ops.h"

namespace sluice::cuda {
namespace {

constexpr int kHeads = 8;
constexpr int kMaxSplits = 64;
// However large the batch, so that one long context among short ones does not hold up the step.
constexpr int kMinSplits = 8;

template <int kDim>
constexpr int kWarps = kDim <= 128 ? 8 : 4;
template <int kDim>
constexpr int kReaders = kWarps<kDim> / kWarpsPerHead<kDim>;

struct Division {
  __host__ __device__ bool merges_apart() const { return filling > 1; }

  int head_tiles;  // For each KV head.
  int groups;      // Decodes times KV heads times head tiles.
  int filling;     // The splits that fill the GPU.
  int splits;      // At most.
};

int WantedBlocks(const Queue& queue) { return 2 * queue.num_multiprocessors; }

Division Divide(const Queue& queue, const AttentionOp& op) {
  const int head_tiles = CeilDiv(op.num_heads / op.num_kv_heads, kHeads);
  const int groups = op.batch.num_decodes * op.num_kv_heads * head_tiles;
  const int filling = std::clamp(WantedBlocks(queue) / std::max(groups, 1), 1, kMaxSplits);
  return {head_tiles, groups, filling, std::max(filling, kMinSplits)};
}

// The heads of a group, and how its context is split.
template <int kDim>
struct Group {
  __device__ Group(const AttentionOp& op, const Division& division, int index)
      : span(op.batch.spans[index / division.head_tiles / op.num_kv_heads]),
        kv_head(index / division.head_tiles % op.num_kv_heads) {
    const int heads_per_kv = op.num_heads / op.num_kv_heads;
    const int skipped_heads = index % division.head_tiles * kHeads;
    first_head = kv_head * heads_per_kv + skipped_heads;
    num_heads = min(kHeads, heads_per_kv - skipped_heads);

    constexpr int kLongSplit = 64;  // Pages. Longer ones are split even if the GPU is full.
    begin = max(FirstVisible(op, span.position), min(op.first_position, span.position));
    const int num_pages = span.position / kPageTokens + 1 - begin / kPageTokens;
    const int pages = max(min(CeilDiv(num_pages, division.filling), kLongSplit),
                          CeilDiv(num_pages, division.splits));
    pages_per_split = CeilDiv(pages, kReaders<kDim>) * kReaders<kDim>;
    num_splits = CeilDiv(num_pages, pages_per_split);
  }

  SequenceSpan span;
  int kv_head;
  int first_head;
  int num_heads;
  int begin;  // The first position that it sees.
  int pages_per_split;
  int num_splits;
};

// A softmax-weighted sum over part of the context, not yet divided by its total weight.
template <int kDim>
struct Partial {
  float sum[kHeads][kDim + 4];  // Padded to spread the heads over the banks.
  float top[kHeads];            // The weights are 2^(score - top).
  float weight[kHeads];
};

// Merges kMinSplits of the `count` partials at most, `step` apart, with all loads in flight at
// once.
template <int kDim>
__device__ Merged MergeSplits(const Partial<kDim>* partials, int count, int step, int head,
                              int col) {
  Merged parts[kMinSplits];
#pragma unroll
  for (int i = 0; i < kMinSplits; ++i) {
    if (i * step >= count) continue;
    const Partial<kDim>& part = partials[i * step];
    parts[i] = {__ldcg(&part.top[head]), __ldcg(&part.weight[head]),
                __ldcg(&As<float4>(&part.sum[head][col]))};
  }
#pragma unroll
  for (int i = 1; i < kMinSplits; ++i) parts[0].Add(parts[i]);
  return parts[0];
}

// A warp's part of a page of keys and values, as tensor-core operands.
template <int kHeadDim>
struct Page {
  static constexpr int kDim = kHeadDim / kWarpsPerHead<kHeadDim>;

  // The tokens whose values a lane has.
  __device__ static int Token(int i) { return Lane() % 4 * 2 + i / 2 * 8 + i % 2; }

  // Takes the tokens from `begin` up to `end`. The others are zeros.
  template <class Cell>
  __device__ void Load(const AttentionOp& op, const Cell* keys, int begin, int end) {
    ForEachPiece([&](uint4& piece, int half, int token, int col, int step) {
      const Cell* first = keys + ((half * kPageTokens + token) * op.head_dim + col);
      piece = LoadCells(first + step, token >= begin && token < end && step < op.head_dim - col);
    });
  }

  template <class Cell>
  __device__ void Insert(const AttentionOp& op, const Cell (*key_and_value)[kHeadDim], int at) {
    ForEachPiece([&](uint4& piece, int half, int token, int col, int step) {
      if (token == at && step < op.head_dim - col)
        piece = Widen(As<EightCells<Cell>>(&key_and_value[half][col + step]));
    });
  }

  // A piece's column comes in two terms, of which the second is known at compile time.
  template <class Body>
  __device__ void ForEachPiece(Body body) {
    const int g = Lane() / 4;
    const int first = FirstColumn<kHeadDim>();
#pragma unroll
    for (int i = 0; i < kDim / 16; ++i)
      body(k[i / 2][i % 2], 0, i % 2 * 8 + g, first + Lane() % 4 * 8, i / 2 * 32);
#pragma unroll
    for (int i = 0; i < kDim / 16; ++i)
      body(v[i / 4][i % 4], 1, Token(i % 4), first + 8 * g, i / 4 * 64);
  }

  uint4 k[kDim / 32][2];
  uint4 v[kDim / 64][4];
};

// A warp's running Partial. Scores have a head in each row; sums are transposed, with a head in
// each column, which halves their registers and takes the scores as they come.
template <int kHeadDim>
class PageReader {
  static constexpr int kDim = Page<kHeadDim>::kDim;

 public:
  // Takes the page's tokens from `begin` up to `end`.
  __device__ void Read(const AttentionOp& op, const Bf16 (*queries)[kHeadDim + 32],
                       const Page<kHeadDim>& page, int begin, int end) {
    float4 products[2] = {};
#pragma unroll
    for (int i = 0; i < kDim / 32; ++i) {
      const uint4 q = As<uint4>(&queries[g_][FirstColumn<kHeadDim>() + i * 32 + 8 * t_]);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Mma(products[half], {q.x, 0, q.y, 0}, page.k[i][half].x, page.k[i][half].y);
        Mma(products[half], {q.z, 0, q.w, 0}, page.k[i][half].z, page.k[i][half].w);
      }
    }
    float scores[4] = {products[0].x, products[0].y, products[1].x, products[1].y};
    if constexpr (kWarpsPerHead<kHeadDim> > 1) AddPartners(scores);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int token = page.Token(i);
      scores[i] = token >= begin && token < end ? scores[i] * (op.scale * kLog2E) : -INFINITY;
    }
    Accumulate(scores, page.v);
  }

  __device__ void Write(Partial<kHeadDim>& out) const {
#pragma unroll
    for (int i = 0; i < kDim / 16; ++i) {
      const int col = FirstColumn<kHeadDim>() + i / 4 * 64 + 8 * g_ + i % 4 * 2;
      As<float2>(&out.sum[2 * t_][col]) = {sums_[i].x, sums_[i].z};
      As<float2>(&out.sum[2 * t_ + 1][col]) = {sums_[i].y, sums_[i].w};
    }
    const float weight = WarpSum<4>(weight_);
    if (t_ == 0 && FirstColumn<kHeadDim>() == 0) {
      out.top[g_] = top_;
      out.weight[g_] = weight;
    }
  }

 private:
  // With the reader's other warp. Two buffers take turns, so one barrier a page is enough.
  __device__ void AddPartners(float (&scores)[4]) {
    __shared__ float4 parts[2][kWarps<kHeadDim> * kWarpSize];
    turn_ ^= 1;
    parts[turn_][threadIdx.x] = {scores[0], scores[1], scores[2], scores[3]};
    asm volatile("bar.sync %0, 64;" ::"r"(1 + Warp() / 2) : "memory");
    const float4 other = parts[turn_][threadIdx.x ^ kWarpSize];
#pragma unroll
    for (int i = 0; i < 4; ++i) scores[i] += (&other.x)[i];
  }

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
  int turn_ = 0;
};

// With one block, merges its readers' partials, and then if it is the last, the group's splits.
template <int kDim>
__device__ void Finish(const AttentionOp& op, const Division& division, const Group<kDim>& group,
                       const Partial<kDim> (&of_reader)[kReaders<kDim>], Partial<kDim>* partials,
                       int* counter) {
  constexpr int kHeadsAtOnce = 4 * kWarps<kDim> * kWarpSize / kDim;
  constexpr int kTurns = CeilDiv(kHeads, kHeadsAtOnce);
  const int col = 4 * threadIdx.x % kDim;
  const auto for_each_head = [&](auto body) {
#pragma unroll
    for (int i = 0; i < kTurns; ++i) {
      const int head = i * kHeadsAtOnce + 4 * threadIdx.x / kDim;
      if (head < group.num_heads && col < op.head_dim) body(i, head);
    }
  };
  const int row = group.span.first_row;
  uint2 gates[kTurns] = {};
  float sinks[kTurns] = {};
  if (!division.merges_apart()) {
    for_each_head([&](int i, int head) {
      gates[i] = LoadGates<uint2>(op, row, group.first_head + head, col);
      sinks[i] = SinkOf(op, group.first_head + head);
    });
  }
  __syncthreads();

  Merged merged[kTurns];
  for_each_head([&](int i, int head) {
#pragma unroll
    for (const Partial<kDim>& part : of_reader)
      merged[i].Add({part.top[head], part.weight[head], As<float4>(&part.sum[head][col])});
  });
  if (division.merges_apart() || group.num_splits > 1) {
    for_each_head([&](int i, int head) {
      Partial<kDim>& mine = partials[blockIdx.y];
      As<float4>(&mine.sum[head][col]) = merged[i].sum;
      if (col == 0) mine.top[head] = merged[i].top, mine.weight[head] = merged[i].weight;
    });
    if (division.merges_apart() || !IsLastToArrive(counter, group.num_splits)) return;
    for_each_head([&](int i, int head) {
      merged[i] = MergeSplits(partials, group.num_splits, 1, head, col);
    });
  }
  for_each_head([&](int i, int head) {
    As<uint2>(OutputOf(op, row, group.first_head + head) + col) =
        Pack(Gated(op, merged[i].Mean(sinks[i]), gates[i]));
  });
}

template <int kDim, class Cell>
__global__ void __launch_bounds__(kWarps<kDim>* kWarpSize, 2)
    DecodeAttention(AttentionOp op, Division division, Partial<kDim>* partials, int* counters) {
  __shared__ alignas(16) Bf16 queries[kHeads][kDim + 32];
  __shared__ alignas(16) Cell newest[2][kDim];  // The token's own key and value.
  __shared__ alignas(16) Partial<kDim> of_reader[kReaders<kDim>];
  LetNextKernelStart();

  const Group<kDim> group(op, division, blockIdx.x);
  if (blockIdx.y >= group.num_splits) return;
  const int row = group.span.first_row;
  const int position = group.span.position;
  const int32_t* blocks = op.batch.blocks + group.span.first_page;
  const int last_page = position / kPageTokens;
  const int first_page = group.begin / kPageTokens + blockIdx.y * group.pages_per_split;
  const int end_page = min(first_page + group.pages_per_split, last_page + 1);
  const bool adds_token = Warp() == kWarps<kDim> - 1 && end_page > last_page;

  const int reader_number = Warp() / kWarpsPerHead<kDim>;
  int index = first_page + reader_number;
  int block = blocks[min(index, last_page)];
  const int last_block = blocks[last_page];
  PrefetchFloats(op.rope.frequencies, op.rope.dim / 2);
  for (int i = threadIdx.x; i < sizeof(queries) / 16; i += blockDim.x)
    As<uint4>(&queries[0][0] + 8 * i) = {};
  __syncthreads();

  // Only longer spans and earlier drafts can write, in this step, what a decode reads of the cache.
  if (op.batch.num_spans > op.batch.num_decodes || op.first_position > 0) AwaitEarlierKernels();
  Page<kDim> page;
  const auto load_page = [&] {
    page.Load(op, KeysOf<Cell>(op, block, group.kv_head), group.begin - index * kPageTokens,
              position - index * kPageTokens);
    block = blocks[min(index + kReaders<kDim>, last_page)];
  };
  load_page();
  const HeadRotation<kDim> rotation(op, group.span, row);
  const auto query_norm = rotation.Load(op.query_norm);
  const auto key_norm = rotation.Load(op.key_norm);
  AwaitEarlierKernels();

  typename HeadRotation<kDim>::Head heads[kHeads / kWarps<kDim>];
#pragma unroll
  for (int i = 0; i < kHeads / kWarps<kDim>; ++i) {
    const int head = min(i * kWarps<kDim> + Warp(), group.num_heads - 1);
    heads[i] = rotation.Load(HeadOf(op, row, group.first_head + head));
  }
  KeyAndValue<kDim> fresh;
  if (adds_token) fresh.Load(op, rotation, row, group.kv_head);
#pragma unroll
  for (int i = 0; i < kHeads / kWarps<kDim>; ++i)
    rotation.Apply(heads[i], query_norm, queries[i * kWarps<kDim> + Warp()]);
  if (adds_token) fresh.Store(op, rotation, key_norm, newest[0], newest[1]);
  __syncthreads();
  if (adds_token) {
    Cell* key = KeysOf<Cell>(op, last_block, group.kv_head) + position % kPageTokens * op.head_dim;
    fresh.ForEachRun(op, [&](int, int col) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        As<EightCells<Cell>>(key + half * kPageTokens * op.head_dim + col) =
            As<EightCells<Cell>>(&newest[half][col]);
      }
    });
  }

  PageReader<kDim> reader;
  while (index < end_page) {
    if (index == last_page) page.Insert(op, newest, position % kPageTokens);
    reader.Read(op, queries, page, group.begin - index * kPageTokens,
                position + 1 - index * kPageTokens);
    index += kReaders<kDim>;
    if (index >= end_page) break;
    load_page();
  }
  reader.Write(of_reader[reader_number]);
  Finish(op, division, group, of_reader, partials + blockIdx.x * division.splits,
         counters + blockIdx.x);
}

constexpr int kMergeWarps = 4;

// A warp takes `width` runs of four elements. Its lanes beyond that share the runs' splits.
template <int kDim>
__global__ void __launch_bounds__(kMergeWarps* kWarpSize, 6)
    MergeDecodes(AttentionOp op, Division division, const Partial<kDim>* partials, int width) {
  LetNextKernelStart();
  const Group<kDim> group(op, division, blockIdx.x);
  const int element = 4 * ((blockIdx.y * kMergeWarps + Warp()) * width + Lane() % width);
  const int in_group = min(element / kDim, group.num_heads - 1);
  const int row = group.span.first_row;
  const int head = group.first_head + in_group;
  const int col = element % kDim;
  const int first_split = Lane() / width;
  const int lanes = kWarpSize / width;
  const bool inside = element / kDim < group.num_heads && col < op.head_dim;
  const bool writes = inside && first_split == 0;
  const int count = inside ? group.num_splits - first_split : 0;
  // The branch also keeps the divisions behind `count` ahead of the wait.
  if (!__any_sync(kAllLanes, count > 0)) return;
  const float sink = SinkOf(op, head);
  AwaitEarlierKernels();

  const uint2 gates = writes ? LoadGates<uint2>(op, row, head, col) : uint2{};
  Merged merged = MergeSplits(partials + blockIdx.x * division.splits + first_split, count, lanes,
                              in_group, col);
  for (int step = width; step < kWarpSize; step *= 2) {
    const auto other = [&](float x) { return __shfl_xor_sync(kAllLanes, x, step); };
    const float4 sum = merged.sum;
    merged.Add({other(merged.top),
                other(merged.weight),
                {other(sum.x), other(sum.y), other(sum.z), other(sum.w)}});
  }
  if (writes) As<uint2>(OutputOf(op, row, head) + col) = Pack(Gated(op, merged.Mean(sink), gates));
}

}  // namespace

size_t ScratchBytes(const Queue& queue, const AttentionOp& op) {
  // A bound on groups times splits that never falls as the batch grows.
  const size_t partials = std::max(WantedBlocks(queue), Divide(queue, op).groups * kMinSplits);
  size_t bytes = 0;
  WithHeadType(op, [&]<int kDim, class>() { bytes = partials * sizeof(Partial<kDim>); });
  return std::max(bytes, PrefillAttentionScratchBytes(queue, op));
}

void Run(const Queue& queue, const AttentionOp& op, Scratch scratch) {
  // Decodes may read pages that the other spans write, so they come second.
  if (op.batch.num_spans > op.batch.num_decodes) RunPrefillAttention(queue, op, scratch);
  if (op.batch.num_decodes == 0) return;
  const Division division = Divide(queue, op);
  WithHeadType(op, [&]<int kDim, class Cell>() {
    Partial<kDim>* partials = scratch.Take<Partial<kDim>>(division.groups * division.splits);
    Launch(queue, DecodeAttention<kDim, Cell>,
           {dim3(division.groups, division.splits), kWarps<kDim> * kWarpSize}, op, division,
           partials, queue.counters);
    if (!division.merges_apart()) return;
    const int heads = std::min(kHeads, op.num_heads / op.num_kv_heads);
    const int width = kWarpSize / std::bit_ceil<unsigned>(CeilDiv(division.splits, kMinSplits));
    const dim3 blocks(division.groups, CeilDiv(heads * kDim / 4, kMergeWarps * width));
    Launch(queue, MergeDecodes<kDim>, {blocks, kMergeWarps * kWarpSize}, op, division, partials,
           width);
  });
}

}  // namespace sluice::cuda
