#include "kernels/reference/rows.h"

#include "kernels/reference/reference.h"

namespace sluice::reference {

std::vector<Row> Multiply(const std::vector<Row>& inputs, const Weight& weight) {
  std::vector<Row> products(inputs.size(), Row(weight.rows));
  for (int r = 0; r < weight.rows; ++r) {
    const Row weights = ReadRow(weight, r);
    for (size_t t = 0; t < inputs.size(); ++t) products[t][r] = Dot(inputs[t], weights);
  }
  return products;
}

void Run(const EmbedOp& op) {
  for (int i = 0; i < op.output.rows; ++i) {
    const int32_t token =
        (op.tokens[i] < 0 ? op.latest_tokens[~op.tokens[i]] : op.tokens[i]) - op.first_token;
    Row row = token >= 0 && token < op.table.rows ? ReadRow(op.table, token) : Row(op.table.cols);
    for (double& value : row) value *= op.scale;
    WriteRow(op.output, i, row);
  }
}

void Run(const GatherOp& op) {
  for (int i = 0; i < op.output.rows; ++i) {
    WriteRow(op.output, i, ReadRow(op.input, op.rows == nullptr ? i : op.rows[i]));
  }
}

}  // namespace sluice::reference
