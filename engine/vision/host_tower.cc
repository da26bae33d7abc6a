#include "engine/vision/host_tower.h"

#include <utility>
#include <variant>

namespace sluice {
namespace {

// Replaces each of the op's pointers to weights by move(pointer, bytes).
void MoveWeights(Op& any, const auto& move) {
  const auto floats = [&](const float*& data, size_t count) {
    if (data != nullptr) data = static_cast<const float*>(move(data, count * sizeof(float)));
  };
  if (auto* linear = std::get_if<LinearOp>(&any)) {
    linear->weight.data = move(linear->weight.data, WeightBytes(linear->weight));
    floats(linear->bias, linear->weight.rows);
  } else if (auto* norm = std::get_if<LayerNormOp>(&any)) {
    floats(norm->scale, norm->input.cols);
    floats(norm->bias, norm->input.cols);
  } else if (auto* gelu = std::get_if<GeluOp>(&any)) {
    floats(gelu->bias, gelu->values.cols);
  } else if (auto* attention = std::get_if<PatchAttentionOp>(&any)) {
    floats(attention->frequencies, attention->head_dim / 4);
  } else if (auto* positions = std::get_if<PatchPositionsOp>(&any)) {
    floats(positions->table,
           size_t{1} * positions->side * positions->side * positions->output.cols);
  } else if (auto* patchify = std::get_if<PatchifyOp>(&any)) {
    floats(patchify->scales, 6);
  }
}

}  // namespace

size_t BorrowedBytes(Op op) {
  size_t total = 0;
  MoveWeights(op, [&](const void* data, size_t bytes) {
    total += PartBytes(bytes);
    return data;
  });
  return total;
}

// The copies are the queue's own, and no op: a kernel may read its weights before the kernels ahead
// of it have ended, but not before a copy has.
void RunWithWeightsOnHost(const Program& program, Backend& backend) {
  for (OpCall call : program) {
    MoveWeights(call.op, [&](const void* data, size_t bytes) -> const void* {
      backend.Copy(call.scratch, data, bytes);
      return std::exchange(call.scratch, call.scratch + PartBytes(bytes));
    });
    backend.Run(call.op, call.scratch);
  }
}

}  // namespace sluice
