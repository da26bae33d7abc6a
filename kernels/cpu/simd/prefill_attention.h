// Attention for many queries, bound by arithmetic. Queries lie along the lanes, so both products
// are outer tiles and the running softmax needs no sum across lanes. Keys and values are widened a
// chunk at a time, once for all the panels of a block.
#pragma once

#include "kernels/cpu/simd/kv_cache.h"

namespace sluice::SLUICE_SIMD {

constexpr int kChunkKeys = 48;
// Leaves room for a last tile that overhangs the head, and spreads rows over the cache's sets.
constexpr int kChunkStride = kMaxHeadDim + 16;
static_assert(kChunkKeys % kTileRows == 0);

// The keys and values of some consecutive positions, as [kChunkKeys][kChunkStride].
struct KeyChunk {
  int begin;
  int size;
  FloatBuffer<kChunkKeys * kChunkStride> keys;
  FloatBuffer<kChunkKeys * kChunkStride> values;
};

// What tiles read beyond the chunk's keys, or beyond a head's end, is made zero.
template <class Format>
void LoadChunk(const CachedHead<Format>& cache, int head_dim, int begin, int end, KeyChunk& chunk) {
  chunk.begin = begin;
  chunk.size = std::min(kChunkKeys, end - begin);
  for (int i = 0; i < chunk.size; ++i) {
    float* value = chunk.values.data() + i * kChunkStride;
    DecodeRow<Format>(cache.Key(begin + i), head_dim, chunk.keys.data() + i * kChunkStride);
    DecodeRow<Format>(cache.Value(begin + i), head_dim, value);
    std::memset(value + head_dim, 0, kTileRows * sizeof(float));
  }
  for (int i = chunk.size; i % kTileRows != 0; ++i) {
    std::memset(chunk.keys.data() + i * kChunkStride, 0, head_dim * sizeof(float));
  }
}

// The running attention of up to kPanelWidth queries. Spare lanes repeat the last query.
class QueryPanel {
 public:
  void Start(const AttentionOp& op, const QueryBlock& block, int first_query) {
    const int group = op.num_heads / op.num_kv_heads;
    head_dim_ = op.head_dim;
    size_ = std::min(kPanelWidth, block.first_query + block.queries - first_query);
    for (int lane = 0; lane < kPanelWidth; ++lane) {
      const int query = first_query + std::min(lane, size_ - 1);
      const int row = block.span->first_row + query / group;
      const int head = block.kv_head * group + query % group;
      const float* from = QueryOf(op, row, head);
      for (int d = 0; d < head_dim_; ++d)
        queries_.data()[d * kPanelWidth + lane] = from[d] * op.scale;
      const int position = block.span->position + query / group;
      lanes_[lane] = {row, head};
      best_[lane / kLanes][lane % kLanes] = op.sinks != nullptr ? op.sinks[head] : kNoScore;
      last_seen_[lane / kLanes][lane % kLanes] = position;
      first_seen_[lane / kLanes][lane % kLanes] =
          op.window == 0 ? 0 : std::max(0, position + 1 - op.window);
    }
    std::memset(sums_.data(), 0, (head_dim_ + kTileRows) * kPanelWidth * sizeof(float));
    total_.fill(Broadcast(op.sinks != nullptr ? 1 : 0));
  }

  // The positions that some query sees.
  int begin() const { return first_seen_.front()[0]; }
  int end() const { return last_seen_.back()[kLanes - 1] + 1; }

  void Attend(KeyChunk& chunk) {
    const int keys = std::min(chunk.size, end() - chunk.begin);
    if (keys <= 0 || chunk.begin + keys <= begin()) return;
    FloatBuffer<kChunkKeys * kPanelWidth> scores;
    for (int key = 0; key < keys; key += kTileRows) {
      OuterTile<kPanelVectors> tile;
      tile.Add<kChunkStride, 1>(chunk.keys.data() + key * kChunkStride, queries_.data(), head_dim_);
      tile.Write(scores.data() + key * kPanelWidth);
    }
    FloatBuffer<kPanelWidth> decay;
    for (int v = 0; v < kPanelVectors; ++v) {
      Store(decay.data() + v * kLanes, Weigh(v, chunk.begin, keys, scores.data() + v * kLanes));
    }
    for (int d = 0; d < head_dim_; d += kTileRows) {
      OuterTile<kPanelVectors> tile;
      tile.Read(sums_.data() + d * kPanelWidth);
      tile.Scale(decay.data());
      tile.Add<1, kChunkStride>(chunk.values.data() + d, scores.data(), keys);
      tile.Write(sums_.data() + d * kPanelWidth);
    }
  }

  void Finish(const AttentionOp& op) {
    for (int lane = 0; lane < size_; ++lane) {
      const float factor = 1 / total_[lane / kLanes][lane % kLanes];
      const auto [row, head] = lanes_[lane];
      float* output = OutputOf(op, row, head);
      for (int d = 0; d < head_dim_; ++d) output[d] = sums_.data()[d * kPanelWidth + lane] * factor;
      ApplyGate(op, row, head);
    }
  }

 private:
  struct Lane {
    int row;
    int head;
  };

  // Turns one vector's scores into weights. Returns the factor by which earlier weights shrink.
  Floats Weigh(int v, int first_position, int keys, float* scores) {
    if (first_position < first_seen_[v][kLanes - 1] ||
        first_position + keys - 1 > last_seen_[v][0]) {
      for (int key = 0; key < keys; ++key) {
        const int position = first_position + key;
        const Ints seen = (first_seen_[v] <= position) & (position <= last_seen_[v]);
        float* score = scores + key * kPanelWidth;
        Store(score, seen ? Load(score) : Broadcast(-kInfinity));
      }
    }
    Floats best = best_[v];
    for (int key = 0; key < keys; ++key) best = Max(best, Load(scores + key * kPanelWidth));
    Floats total{};
    for (int key = 0; key < keys; ++key) {
      const Floats weight = Exp(Load(scores + key * kPanelWidth) - best);
      Store(scores + key * kPanelWidth, weight);
      total += weight;
    }
    const Floats decay = Exp(best_[v] - best);
    best_[v] = best;
    total_[v] = MultiplyAdd(total_[v], decay, total);
    return decay;
  }

  FloatBuffer<kMaxHeadDim * kPanelWidth> queries_;  // [head_dim][kPanelWidth]
  FloatBuffer<kChunkStride * kPanelWidth> sums_;    // Likewise.
  std::array<Floats, kPanelVectors> best_;
  std::array<Floats, kPanelVectors> total_;
  std::array<Ints, kPanelVectors> first_seen_;
  std::array<Ints, kPanelVectors> last_seen_;
  std::array<Lane, kPanelWidth> lanes_;
  int head_dim_;
  int size_;
};

inline void AttendBlock(const AttentionOp& op, const QueryBlock& block) {
  std::array<QueryPanel, QueryBlock::kMaxQueries / kPanelWidth> panels;
  const int count = (block.queries + kPanelWidth - 1) / kPanelWidth;
  panels[0].Start(op, block, block.first_query);
  for (int p = 1; p < count; ++p) panels[p].Start(op, block, block.first_query + p * kPanelWidth);
  const int last_query = block.first_query + block.queries - 1;
  const int end = block.span->position + last_query / (op.num_heads / op.num_kv_heads) + 1;
  KeyChunk chunk;
  for (int begin = panels[0].begin(); begin < end; begin += kChunkKeys) {
    WithFormat(op.cache_type, [&]<class Format>(Format) {
      LoadChunk(CachedHead<Format>(op, *block.span, block.kv_head), op.head_dim, begin, end, chunk);
    });
    for (int p = 0; p < count; ++p) panels[p].Attend(chunk);
  }
  for (int p = 0; p < count; ++p) panels[p].Finish(op);
}

}  // namespace sluice::SLUICE_SIMD
