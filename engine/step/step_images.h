// The images of a step plan, laid out for its stages.
#pragma once

#include <vector>

#include "engine/step/step_input.h"

namespace sluice {

// The tokens that one span has of one tile.
struct TilePiece {
  const proto::TileUse* tile = nullptr;
  int first_token = 0;  // Of the tile.
  int first_row = 0;    // In the batch.
  int length = 0;
};

struct StepImages {
  std::vector<TilePiece> pieces;        // In the plan's order.
  std::vector<RopePosition> positions;  // Of each row, for a model with M-RoPE.
};

// Of a step that WriteStep has written. It is empty for one without images.
StepImages ListImages(const proto::StepPlan& plan, const proto::Vision& vision,
                      const StepArrays& arrays, const StepCounts& counts);

// For warming up: a tile at position 0, of a usual size, since a library loads its kernels by size.
proto::TileUse BlankScreenshot(const proto::Vision& vision);

}  // namespace sluice
