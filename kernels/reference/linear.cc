#include "kernels/reference/reference.h"
#include "kernels/reference/rows.h"

namespace sluice::reference {

void Run(const LinearOp& op) {
  std::vector<Row> inputs(op.input.rows);
  for (int t = 0; t < op.input.rows; ++t) inputs[t] = Normalize(ReadRow(op.input, t), op.norm);

  std::vector<Row> products(op.input.rows);
  for (int r = 0; r < op.weight.rows; ++r) {
    const Row weights = ReadRow(op.weight, r);
    const double bias = op.bias == nullptr ? 0 : op.bias[r];
    for (int t = 0; t < op.input.rows; ++t) products[t].push_back(Dot(inputs[t], weights) + bias);
  }

  for (int t = 0; t < op.input.rows; ++t) {
    const Row& y = products[t];
    Row output = ReadRow(op.output, t);
    for (int i = 0; i < op.output.cols; ++i) {
      switch (op.result) {
        case LinearOp::Result::kStore:
          output[i] = y[i];
          break;
        case LinearOp::Result::kAdd:
          output[i] += y[i];
          break;
        case LinearOp::Result::kGated:
          output[i] = y[i] / (1 + std::exp(-y[i])) * y[op.output.cols + i];
          break;
      }
    }
    WriteRow(op.output, t, output);
  }
}

}  // namespace sluice::reference
