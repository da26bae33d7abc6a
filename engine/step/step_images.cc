#include "engine/step/step_images.h"

#include <glog/logging.h>

#include <algorithm>
#include <cmath>
#include <span>

namespace sluice {
namespace {

// As text, from `first_row` to the span's end.
void PlaceText(const SequenceSpan& span, int first_row, int shift, StepImages& images) {
  for (int row = first_row; row < span.first_row + span.length; ++row) {
    const int position = span.position + row - span.first_row + shift;
    images.positions[row] = {position, position, position};
  }
}

// Returns the shift after the tile.
int PlaceTile(const TilePiece& piece, int shift, StepImages& images) {
  const int start = static_cast<int>(piece.tile->position()) + shift;
  const auto rows = static_cast<int>(piece.tile->rows());
  const auto cols = static_cast<int>(piece.tile->cols());
  for (int i = 0; i < piece.length; ++i) {
    const int token = piece.first_token + i;
    images.positions[piece.first_row + i] = {start, start + token / cols, start + token % cols};
  }
  return shift + std::max(rows, cols) - rows * cols;
}

TilePiece PieceOf(const proto::TileUse& tile, const SequenceSpan& span) {
  const auto start = static_cast<int>(tile.position());
  const int first = std::max(start, span.position);
  const int end =
      std::min(start + static_cast<int>(tile.rows() * tile.cols()), span.position + span.length);
  CHECK_LT(first, end);
  return {&tile, first - start, span.first_row + first - span.position, end - first};
}

}  // namespace

StepImages ListImages(const proto::StepPlan& plan, const proto::Vision& vision,
                      const StepArrays& arrays, const StepCounts& counts) {
  StepImages images;
  if (counts.tiled_spans.empty()) return images;
  const std::span<const SequenceSpan> spans(arrays.groups[0].spans, counts.batch.num_spans);
  if (vision.mrope()) {
    images.positions.resize(counts.batch.num_tokens);
    for (const SequenceSpan& span : spans) PlaceText(span, span.first_row, span.rope_shift, images);
  }
  std::vector<std::pair<int, int>> in_order = counts.tiled_spans;
  std::ranges::sort(in_order);
  for (const auto& [planned, batched] : in_order) {
    const SequenceSpan& span = spans[batched];
    int shift = span.rope_shift;
    for (const proto::TileUse& tile : plan.spans(planned).tiles()) {
      const TilePiece& piece = images.pieces.emplace_back(PieceOf(tile, span));
      if (!vision.mrope()) continue;
      shift = PlaceTile(piece, shift, images);
      PlaceText(span, piece.first_row + piece.length, shift, images);
    }
  }
  return images;
}

proto::TileUse BlankScreenshot(const proto::Vision& vision) {
  constexpr uint32_t kRows = 34;  // Of 1920 x 1080 pixels, in Qwen's tokens.
  constexpr uint32_t kCols = 60;
  const uint32_t most = vision.max_tile_tokens();
  proto::TileUse tile;
  tile.set_rows(std::min(kRows, static_cast<uint32_t>(std::sqrt(most))));
  tile.set_cols(std::min(kCols, most / tile.rows()));
  const size_t side = vision.token_side();
  tile.mutable_rgb()->resize(3 * side * side * tile.rows() * tile.cols());
  return tile;
}

}  // namespace sluice
