// The ops that only move rows.
#include <algorithm>

#include "kernels/cpu/cpu_ops.h"
#include "kernels/floats.h"

namespace sluice::cpu {

void Run(const Cores& cores, const EmbedOp& op, std::byte* /*scratch*/) {
  const size_t row_bytes = op.table.cols * SizeOf(op.table.type);
  cores.pool.For(op.output.rows, [&](int row, int /*thread*/) {
    const int32_t entry = op.tokens[row];
    const int32_t token = entry < 0 ? op.latest_tokens[~entry] : entry;
    ConvertFloats(RowOf(op.output, row), FloatType::kF32,
                  static_cast<const std::byte*>(op.table.data) + token * row_bytes, op.table.type,
                  op.table.cols);
  });
}

void Run(const Cores& cores, const GatherOp& op, std::byte* /*scratch*/) {
  cores.pool.For(op.output.rows, [&](int row, int /*thread*/) {
    std::copy_n(RowOf(op.input, op.rows[row]), op.input.cols, RowOf(op.output, row));
  });
}

}  // namespace sluice::cpu
