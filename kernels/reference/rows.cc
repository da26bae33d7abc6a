#include "kernels/reference/rows.h"

#include "kernels/reference/reference.h"

namespace sluice::reference {

void Run(const EmbedOp& op) {
  for (int i = 0; i < op.output.rows; ++i) {
    const int32_t token = op.tokens[i] < 0 ? op.latest_tokens[~op.tokens[i]] : op.tokens[i];
    WriteRow(op.output, i, ReadRow(op.table, token));
  }
}

void Run(const GatherOp& op) {
  for (int i = 0; i < op.output.rows; ++i) WriteRow(op.output, i, ReadRow(op.input, op.rows[i]));
}

}  // namespace sluice::reference
