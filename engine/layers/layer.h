// A layer, and what it runs in.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "engine/expert_cache/record_layout.h"
#include "engine/layers/model_source.h"
#include "engine/memory/arena.h"

namespace sluice {

// Where the device has what layers have declared.
struct Caches {
  // A pass that only measures has no parts.
  template <class T = std::byte>
  T* At(CachePart part) const {
    return reinterpret_cast<T*>(parts.empty() ? Arena().Take(0) : parts[part.group][part.part]);
  }
  size_t SlotBytesOf(int layer) const { return records != nullptr ? records->BytesOf(layer) : 0; }

  std::vector<std::vector<std::byte*>> parts;  // By group.
  ExpertCache experts;
  const RecordLayout* records = nullptr;
  int max_place_tokens = 0;  // If not 0, more rows go through the cache in several turns.
  int join_slices = 0;       // As in JoinOp.
};

inline Activations TakeRows(Arena& arena, int rows, int cols, FloatType type) {
  return {arena.Take(static_cast<size_t>(rows) * cols * SizeOf(type)), type, rows, cols};
}

// What a vision tower has made of consecutive tokens of a batch. A row has the token's embedding,
// and then what each deepstack layer adds.
struct ImageRows {
  int first_row = 0;  // In the batch.
  Activations from;
  RowRange rows;  // Of `from`.
};

// Writes the program of one forward pass over a batch. Nothing runs yet.
struct Pass {
  int num_tokens() const { return batches.front().num_tokens; }
  // Rows that last as long as the workspace's current scope.
  Activations Temporary(int rows, int cols, FloatType type) const {
    return TakeRows(workspace, rows, cols, type);
  }
  Activations Temporary(int cols) const { return Temporary(num_tokens(), cols, native); }
  // Rows that an op with recurrent state takes. In a round they outlast the step, for its replay.
  Activations Kept(int cols, FloatType type) const {
    return TakeRows(kept != nullptr ? *kept : workspace, num_tokens(), cols, type);
  }
  Activations Kept(int cols) const { return Kept(cols, native); }
  // Its scratch is whatever lies above the temporaries.
  void Emit(const Op& op) const { program.push_back({op, workspace.Take(0)}); }
  // With one rank it does nothing.
  void SumOverRanks(Activations part, Activations total) const {
    if (ranks != nullptr) Emit(AllReduceOp{ranks, part, total});
  }
  void SumOverRanks(Activations rows) const { SumOverRanks(rows, rows); }
  // The same for a layer's result. With bf16_sums, a total that is not the part gains the sum.
  void SumResults(Activations part, Activations total) const {
    const Arena::Scope scope(workspace);
    uint16_t* const wire =
        bf16_sums ? workspace.Take<uint16_t>(static_cast<size_t>(part.rows) * part.cols) : nullptr;
    if (ranks != nullptr) Emit(AllReduceOp{ranks, part, total, wire});
  }
  // Each FP32 part of the residual comes from the stage before, if there is one, and goes on to the
  // next, in the same order.
  void Receive(Activations rows) const {
    if (!stage.is_first()) Emit(ReceiveOp{stages, stage.index - 1, rows});
  }
  void Send(Activations rows) const {
    if (!stage.is_last()) Emit(SendOp{stages, stage.index + 1, rows});
  }

  Program& program;
  Arena& workspace;
  FloatType native;
  const Caches& caches;
  std::span<const Batch> batches;  // The same spans, with the blocks of each cache group.
  RowRange fp8_rows;               // As in LinearOp.
  Collectives* ranks = nullptr;    // Null for a lone rank, and in a pass that only measures.
  Arena* kept = nullptr;           // Null but in a round.
  std::span<const ImageRows> images = {};
  const int32_t* tokens = nullptr;  // As in EmbedOp. A drafter's passes have none.
  const int32_t* latest_tokens = nullptr;
  PipelineStage stage = {};
  Collectives* stages = nullptr;  // This rank, and the one in its place in every other stage.
  bool bf16_sums = false;
};

// sum += this rank's part of f(norm(input)). Both are FP32, and they may be one.
class Layer {
 public:
  virtual ~Layer() = default;
  virtual void Forward(const Pass& pass, Activations input, Activations sum) const = 0;
};

// An attention that can fill its cache without attending, as an MTP layer's must.
class CachingLayer : public Layer {
 public:
  virtual void WriteCache(const Pass& pass, Activations input) const = 0;
};

}  // namespace sluice
