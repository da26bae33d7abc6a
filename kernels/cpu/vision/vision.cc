// A vision tower's ops. A task takes a row, or in attention a block of one head's queries.
#include <algorithm>

#include "kernels/cpu/cpu_ops.h"

namespace sluice::cpu {

void Run(const Cores& cores, const PatchifyOp& op, std::byte* /*scratch*/) {
  const size_t line_bytes = size_t{3} * op.grid.cols * op.side;
  cores.pool.For(op.grid.size(), [&](int patch, int /*thread*/) {
    const auto [row, col] = op.grid.PlaceOf(patch);
    const uint8_t* corner = op.rgb + (row * line_bytes + col * 3) * op.side;
    float* to = RowOf(op.output, patch);
    for (int plane = 0; plane < 3 * op.frames; ++plane) {
      const int channel = plane / op.frames;
      for (int y = 0; y < op.side; ++y) {
        const uint8_t* line = corner + y * line_bytes + channel;
        for (int x = 0; x < op.side; ++x)
          *to++ = static_cast<float>(line[3 * x]) * op.scales[channel] + op.scales[3 + channel];
      }
    }
  });
}

void Run(const Cores& cores, const PatchPositionsOp& op, std::byte* /*scratch*/) {
  const int cols = op.output.cols;
  cores.pool.For(op.grid.size(), [&](int patch, int /*thread*/) {
    const PatchGrid::Place place = op.grid.PlaceOf(patch);
    const PatchPositionsOp::Between y = op.Locate(place.row, op.grid.rows);
    const PatchPositionsOp::Between x = op.Locate(place.col, op.grid.cols);
    float* to = RowOf(op.output, patch);
    const auto add = [&](size_t row, int col, float weight) {
      cores.kernels.add_scaled(op.table + (row * op.side + col) * cols, cols, weight, to);
    };
    std::fill_n(to, cols, 0);
    add(y.low, x.low, (1 - y.share) * (1 - x.share));
    add(y.low, x.high, (1 - y.share) * x.share);
    add(y.high, x.low, y.share * (1 - x.share));
    add(y.high, x.high, y.share * x.share);
  });
}

void Run(const Cores& cores, const LayerNormOp& op, std::byte* /*scratch*/) {
  cores.pool.For(op.input.rows,
                 [&](int row, int /*thread*/) { cores.kernels.norm_layer(op, row); });
}

void Run(const Cores& cores, const GeluOp& op, std::byte* /*scratch*/) {
  cores.pool.For(op.values.rows,
                 [&](int row, int /*thread*/) { cores.kernels.apply_gelu(op, row); });
}

void Run(const Cores& cores, const PatchAttentionOp& op, std::byte* /*scratch*/) {
  if (op.frequencies != nullptr) {
    cores.pool.For(op.qkv.rows,
                   [&](int row, int /*thread*/) { cores.kernels.rotate_patch(op, row); });
  }
  const int blocks = CeilDiv(op.qkv.rows, QueryBlock::kMaxQueries);
  cores.pool.For(op.num_heads * blocks, [&](int task, int /*thread*/) {
    cores.kernels.attend_patches(op, task / blocks, task % blocks * QueryBlock::kMaxQueries);
  });
}

void Run(const Cores& cores, const SpliceOp& op, std::byte* /*scratch*/) {
  cores.pool.For(op.rows, [&](int row, int /*thread*/) {
    const float* from = RowOf(op.from, op.from_row + row) + op.from_col;
    float* to = RowOf(op.to, op.to_row + row) + op.to_col;
    if (op.adds) return cores.kernels.add_scaled(from, op.cols, 1, to);
    std::copy_n(from, op.cols, to);
  });
}

}  // namespace sluice::cpu
