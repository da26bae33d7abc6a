// Rows of numbers in double, in which the reference computes.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <vector>

#include "kernels/formats/floats.h"
#include "kernels/formats/weight.h"

namespace sluice::reference {

using Row = std::vector<double>;

// `first` counts numbers, not bytes.
inline Row Read(const void* data, FloatType type, size_t first, size_t size) {
  std::vector<float> floats(size);
  ConvertFloats(floats.data(), FloatType::kF32,
                static_cast<const std::byte*>(data) + first * SizeOf(type), type, size);
  return {floats.begin(), floats.end()};
}

inline void Write(void* data, FloatType type, size_t first, const Row& row) {
  const std::vector<float> floats(row.begin(), row.end());
  ConvertFloats(static_cast<std::byte*>(data) + first * SizeOf(type), type, floats.data(),
                FloatType::kF32, row.size());
}

inline Row ReadRow(const Weight& weight, int row) {
  std::vector<float> floats(weight.cols);
  DecodeRow(weight, row, floats.data());
  return {floats.begin(), floats.end()};
}

inline Row ReadRow(const Activations& matrix, size_t row) {
  return Read(matrix.data, matrix.type, row * matrix.cols, matrix.cols);
}

inline void WriteRow(const Activations& matrix, size_t row, const Row& values) {
  Write(matrix.data, matrix.type, row * matrix.cols, values);
}

inline double Dot(const Row& a, const Row& b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0);
}

inline double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
inline double Silu(double x) { return x * Sigmoid(x); }
inline double Softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

inline Row Softmax(Row x) {
  const double best = std::ranges::max(x);
  for (double& value : x) value = std::exp(value - best);
  const double total = std::reduce(x.begin(), x.end());
  for (double& value : x) value /= total;
  return x;
}

// Each of the inputs times weight^T.
std::vector<Row> Multiply(const std::vector<Row>& inputs, const Weight& weight);

Row Activate(const Activation& activation, const Row& gate, const Row& up);
// Of the first half and the second.
Row Activate(const Activation& activation, const Row& both);

inline Row Normalize(Row x, const RmsNorm& norm) {
  if (norm.scale == nullptr) return x;
  const double root = std::sqrt(Dot(x, x) / static_cast<double>(x.size()) + norm.epsilon);
  for (size_t i = 0; i < x.size(); ++i) x[i] = x[i] / root * norm.scale[i];
  return x;
}

}  // namespace sluice::reference
