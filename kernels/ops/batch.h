// The one batch type: the spans of several sequences, one after another.
#pragma once

#include <cstdint>

#include "kernels/ops/tensor.h"
#include "proto/constants.h"

namespace sluice {

// Consecutive tokens of one sequence.
struct SequenceSpan {
  int32_t first_row;   // In the batch's activations.
  int32_t length;      // At least 1.
  int32_t position;    // Of its first token. The cache holds all tokens before it.
  int32_t first_page;  // Where its pages start in Batch::blocks.
  int32_t first_segment;
  int32_t rope_shift = 0;  // What the rope adds to its positions.
};

// Where M-RoPE has a token. The three are the same for text.
struct RopePosition {
  int32_t time;
  int32_t row;
  int32_t col;
};

// M-RoPE, in a batch with images. Frequencies go by time, row and column in turn.
struct MRope {
  SLUICE_HOST_DEVICE int Along(RopePosition position, int frequency) const {
    const int axis = frequency % 3;
    if (axis == 1 && frequency < 3 * row_frequencies) return position.row;
    return axis == 2 && frequency < 3 * col_frequencies ? position.col : position.time;
  }

  const RopePosition* positions = nullptr;  // [num_tokens], in place of the spans' own.
  int row_frequencies = 0;                  // After so many, that axis's turn goes to time.
  int col_frequencies = 0;
};

// Consecutive tokens of a span, which take its recurrent state from one block to another, or to the
// same. A span's segments cover it in order, each going on from where the one before wrote. Several
// spans may read a block, but none touches one that another span writes.
struct Segment {
  int32_t first_row;
  int32_t length;      // At least 1.
  int32_t from_state;  // Or kZeroState.
  int32_t to_state;
};

// The pointers are on the device. A recorded step is replayed with other spans of the same counts,
// so an op may divide its work by the counts, and by nothing else that the host knows.
struct Batch {
  // What ops do with recurrent state. But for kWhole no span is longer than kMaxRoundLength, and a
  // batch with segments has no decodes.
  enum class Mode : uint8_t {
    kWhole,
    kTentative,  // They write none. Each span has one segment.
    // Their outputs are undefined. Rows may lie between the spans, and have the span -1. Only ops
    // with such state take this, and their inputs are there before their program starts.
    kReplay,
  };

  SLUICE_HOST_DEVICE bool writes_states() const { return mode != Mode::kTentative; }
  SLUICE_HOST_DEVICE RopePosition RopePositionOf(const SequenceSpan& span, int row) const {
    if (mrope.positions != nullptr) return mrope.positions[row];
    const int position = span.position + span.rope_shift + row - span.first_row;
    return {position, position, position};
  }

  int num_tokens = 0;
  int num_spans = 0;
  int num_decodes = 0;   // The first spans. They have one token each; the others may have too.
  int max_length = 0;    // Of any span.
  int num_segments = 0;  // 0 for a model with no recurrent state.
  const SequenceSpan* spans = nullptr;
  const int32_t* span_of_row = nullptr;  // [num_tokens]
  const int32_t* blocks = nullptr;       // The KV block of each page of each sequence.
  const Segment* segments = nullptr;     // In the order of their rows.
  Mode mode = Mode::kWhole;
  MRope mrope = {};
};

}  // namespace sluice
