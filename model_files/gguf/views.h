// Tensors that are read from others, as they are asked for. What they read from is copied, but its
// file must outlive them. Each throws an Error if the tensor does not have a shape that suits.
#pragma once

#include <vector>

#include "model_files/safetensors/safetensors.h"

namespace sluice {

// Entry `index` of the first axis, without that axis. It is no view.
StoredTensor EntryOf(const StoredTensor& stack, int64_t index);
// `count` places of the first axis. It is no view.
StoredTensor RowsOf(const StoredTensor& tensor, int64_t first, int64_t count);

// With the first axis cut into `parts`, part i of the result is part order[i] of the tensor.
StoredTensor ReorderRows(const StoredTensor& tensor, int64_t parts, std::vector<int64_t> order);
// Likewise within each row of a matrix, for an order of all the parts. They are whole blocks.
StoredTensor ReorderColumns(const StoredTensor& matrix, std::vector<int64_t> order);

// Two plain tensors of one type and shape, as the entries of a new `axis`.
StoredTensor StackOnAxis(const StoredTensor& first, const StoredTensor& second, size_t axis);

// In FP32, with `function` applied to each element.
StoredTensor Transform(const StoredTensor& tensor, float (*function)(float));

}  // namespace sluice
