// Attention for one token, bound by reading the cache. It goes a chunk of positions at a time, so
// that all the heads of a group find the chunk's keys and values in L1 or L2.
#pragma once

#include "kernels/cpu/simd/kv_cache.h"

namespace sluice::SLUICE_SIMD {

constexpr int kRangeChunk = 64;
constexpr int kScoresStride = kRangeChunk + kLanes;  // A dot tile or a vector may overhang.

// Where the page of `position` ends, or `end` if that comes first.
inline int PageEnd(int position, int end) {
  return std::min(end, (position / kPageTokens + 1) * kPageTokens);
}

// Prefetches the pages of the next chunk, a line at a time and in turn, while this chunk is
// computed. Bursts would stall the core, and the hardware cannot guess where the next page is.
template <class Format>
class Lookahead {
 public:
  using Element = Format::Element;

  Lookahead(const CachedHead<Format>& cache, int begin, int end, int head_dim)
      : page_bytes_(sizeof(Element) * 2 * kPageTokens * head_dim) {
    for (int i = 0; i < kPages; ++i) {
      const int position = std::min(begin + i * kPageTokens, end - 1);
      pages_[i].start = cache.Key(position / kPageTokens * kPageTokens);
    }
  }

  // Each step stands for four vectors of the cache that are read.
  [[gnu::always_inline]] void Step() {
    for (int i = 0; i < kLinesPerStep; ++i, ++line_) {
      const size_t offset = line_ / kPages * kCacheLine;
      if (offset < page_bytes_) Prefetch(pages_[line_ % kPages].start, offset);
    }
  }

 private:
  static constexpr int kPages = kRangeChunk / kPageTokens;
  static constexpr int kLinesPerStep = (4 * kLanes * sizeof(Element) + kCacheLine - 1) / kCacheLine;

  struct Page {
    const Element* start;
  };

  std::array<Page, kPages> pages_;
  size_t page_bytes_;
  size_t line_ = 0;
};

// scores[head][position - begin]
template <class Format, int kHeads>
void ScoreKeys(const CachedHead<Format>& cache, int begin, int end, Lookahead<Format>& lookahead,
               const float* queries, int query_stride, int head_dim, float* scores) {
  for (int position = begin; position < end;) {
    const int rows = std::min(kDotRows, PageEnd(position, end) - position);
    DotTile<Format, kHeads> tile(cache.Key(position), 1, rows - 1, head_dim, queries, query_stride);
    int d = 0;
    for (; d + kLanes <= head_dim; d += kLanes) {
      lookahead.Step();
      tile.Add(d, kLanes);
    }
    if (d < head_dim) tile.Add(d, head_dim - d);
    tile.Write(scores + position - begin, kScoresStride, 1);
    position += rows;
  }
}

// Turns one head's scores into weights, and brings its partial result to the same scale.
inline void WeighScores(float* scores, int size, float scale, int head_dim, float* partial) {
  float& best = partial[head_dim];
  float& total = partial[head_dim + 1];
  const auto scaled = [&](int i) {
    return LaneIndices() < size - i ? Load(scores + i) * scale : Broadcast(-kInfinity);
  };
  Floats largest = Broadcast(best);
  for (int i = 0; i < size; i += kLanes) largest = Max(largest, scaled(i));
  const float new_best = Largest(largest);
  Floats added{};
  for (int i = 0; i < size; i += kLanes) {
    const Floats weights = Exp(scaled(i) - new_best);
    Store(scores + i, weights);
    added += weights;
  }
  if (new_best > best) {
    const Floats decay = Exp(Broadcast(best - new_best));
    ForEachVector(head_dim, [&](int d, int count) {
      Store(partial + d, Load(partial + d, count) * decay, count);
    });
    total *= decay[0];
    best = new_best;
  }
  total += Sum(added);
}

// Adds the weighted values to kVectors vectors of each head, from element `d`. Each vector has
// `count` elements.
template <class Format, int kHeads, int kVectors>
[[gnu::always_inline]] inline void AddValues(const CachedHead<Format>& cache, int begin, int end,
                                             Lookahead<Format>& lookahead, const float* weights,
                                             int head_dim, int d, int count, float* partial) {
  std::array<std::array<Floats, kVectors>, kHeads> sums{};
  for (int position = begin; position < end;) {
    const auto* row = cache.Value(position) + d;
    for (const int page_end = PageEnd(position, end); position < page_end;
         ++position, row += head_dim) {
      lookahead.Step();
      std::array<Floats, kHeads> weight;
      for (int h = 0; h < kHeads; ++h)
        weight[h] = Broadcast(weights[h * kScoresStride + position - begin]);
      for (int v = 0; v < kVectors; ++v) {
        const Floats value = Format::Decode(row + v * kLanes, count);
        for (int h = 0; h < kHeads; ++h) sums[h][v] = MultiplyAdd(weight[h], value, sums[h][v]);
      }
    }
  }
#pragma GCC unroll 8
  for (int h = 0; h < kHeads; ++h) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      float* to = partial + h * (head_dim + kPartialExtras) + d + v * kLanes;
      Store(to, Load(to, count) + sums[h][v], count);
    }
  }
}

template <class Format, int kHeads>
void AttendChunk(const AttentionOp& op, const KeyRange& range, int first_head, int begin, int end,
                 Lookahead<Format>& lookahead) {
  const int head_dim = op.head_dim;
  const int group = op.num_heads / op.num_kv_heads;
  const CachedHead<Format> cache(op, *range.span, range.kv_head);
  const float* queries = QueryOf(op, range.row, range.kv_head * group + first_head);
  float* partial = range.partial + first_head * (head_dim + kPartialExtras);
  FloatBuffer<kHeads * kScoresStride> scores{};
  ScoreKeys<Format, kHeads>(cache, begin, end, lookahead, queries, QueryStride(op), head_dim,
                            scores.data());
  for (int h = 0; h < kHeads; ++h) {
    WeighScores(scores.data() + h * kScoresStride, end - begin, op.scale, head_dim,
                partial + h * (head_dim + kPartialExtras));
  }
  int d = 0;
  for (; d + 4 * kLanes <= head_dim; d += 4 * kLanes) {
    AddValues<Format, kHeads, 4>(cache, begin, end, lookahead, scores.data(), head_dim, d, kLanes,
                                 partial);
  }
  for (; d < head_dim; d += kLanes) {
    AddValues<Format, kHeads, 1>(cache, begin, end, lookahead, scores.data(), head_dim, d,
                                 head_dim - d, partial);
  }
}

inline void AttendRange(const AttentionOp& op, const KeyRange& range) {
  const int group = op.num_heads / op.num_kv_heads;
  for (int h = 0; h < group; ++h) {
    float* partial = range.partial + h * (op.head_dim + kPartialExtras);
    std::memset(partial, 0, (op.head_dim + kPartialExtras) * sizeof(float));
    partial[op.head_dim] = kNoScore;
  }
  const int passes = (group + kMaxDotInputs - 1) / kMaxDotInputs;
  const int heads_per_pass = (group + passes - 1) / passes;
  WithFormat(op.cache_type, [&]<class Format>(Format) {
    const CachedHead<Format> cache(op, *range.span, range.kv_head);
    for (int begin = range.begin; begin < range.end; begin += kRangeChunk) {
      const int end = std::min(begin + kRangeChunk, range.end);
      Lookahead<Format> lookahead(cache, end, range.end, op.head_dim);
      for (int h = 0; h < group; h += heads_per_pass) {
        WithConstant<kMaxDotInputs>(std::min(heads_per_pass, group - h), [&](auto heads) {
          AttendChunk<Format, heads>(op, range, h, begin, end, lookahead);
        });
      }
    }
  });
}

inline void MergeRanges(const AttentionOp& op, const KeyRange* ranges, int count) {
  const int head_dim = op.head_dim;
  const int group = op.num_heads / op.num_kv_heads;
  for (int h = 0; h < group; ++h) {
    const auto partial = [&](int i) { return ranges[i].partial + h * (head_dim + kPartialExtras); };
    const int head = ranges->kv_head * group + h;
    float best = op.sinks != nullptr ? op.sinks[head] : kNoScore;
    for (int i = 0; i < count; ++i) best = std::max(best, partial(i)[head_dim]);
    float* output = OutputOf(op, ranges->row, head);
    std::memset(output, 0, head_dim * sizeof(float));
    float total = op.sinks != nullptr ? Exp(Broadcast(op.sinks[head] - best))[0] : 0;
    for (int i = 0; i < count; ++i) {
      const float* sums = partial(i);
      const Floats factor = Exp(Broadcast(sums[head_dim] - best));
      total += factor[0] * sums[head_dim + 1];
      ForEachVector(head_dim, [&](int d, int size) {
        Store(output + d, MultiplyAdd(Load(sums + d, size), factor, Load(output + d, size)), size);
      });
    }
    ForEachVector(head_dim, [&](int d, int size) {
      Store(output + d, Load(output + d, size) / total, size);
    });
    ApplyGate(op, ranges->row, head);
  }
}

}  // namespace sluice::SLUICE_SIMD
