#include <cublasLt.h>

#include "common/error.h"
#include "kernels/cuda/linear/linear.h"

namespace sluice::cuda {
namespace {

void CheckBlas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    throw Error("cuBLASLt failed: {}", cublasLtGetStatusString(status));
  }
}

// A row-major matrix is its own transpose in cuBLAS's column-major order.
// Those of a batch are `apart`.
cublasLtMatrixLayoutOpaque_t Transposed(cudaDataType type, int rows, int cols, int stride,
                                        int32_t batch, int64_t apart) {
  cublasLtMatrixLayoutOpaque_t layout{};
  CheckBlas(cublasLtMatrixLayoutInit(&layout, type, cols, rows, stride));
  if (batch == 1) return layout;
  CheckBlas(cublasLtMatrixLayoutSetAttribute(&layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch,
                                             sizeof(batch)));
  CheckBlas(cublasLtMatrixLayoutSetAttribute(&layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                             &apart, sizeof(apart)));
  return layout;
}

cublasLtMatmulDescOpaque_t Describe([[maybe_unused]] const BlasProduct& product) {
  cublasLtMatmulDescOpaque_t description{};
  CheckBlas(cublasLtMatmulDescInit(&description, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    CheckBlas(cublasLtMatmulDescSetAttribute(&description, attribute,
                                             static_cast<const void*>(&value), sizeof(value)));
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
#if CUDART_VERSION >= 12090
  if (product.input_scales != nullptr) {
    const Weight& weight = product.weight;
    const bool by_rows = weight.format == WeightFormat::kFp8;
    set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, by_rows ? CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F
                                                   : CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, by_rows ? CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F
                                                   : CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F);
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER,
        static_cast<const std::byte*>(weight.data) +
            (by_rows ? RowScalesOffset(weight) : BlockScalesOffset(weight)));
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, product.input_scales);
  }
#endif
  return description;
}

}  // namespace

void Run(const Queue& queue, const BlasProduct& product) {
  const Weight& weight = product.weight;
  const Activations& output = product.output;
  const cudaDataType type = product.input_scales != nullptr ? CUDA_R_8F_E4M3 : CUDA_R_16BF;
  auto description = Describe(product);
  const int groups = product.groups;
  auto a = Transposed(type, weight.rows, weight.cols, weight.cols, groups,
                      static_cast<int64_t>(WeightBytes(weight) / sizeof(uint16_t)));
  auto b = Transposed(type, output.rows, weight.cols, groups * weight.cols, groups, weight.cols);
  auto c = Transposed(output.type == FloatType::kF32 ? CUDA_R_32F : CUDA_R_16BF, output.rows,
                      weight.rows, output.cols, groups, weight.rows);

  cublasLtMatmulPreferenceOpaque_t preference{};
  CheckBlas(cublasLtMatmulPreferenceInit(&preference));
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    CheckBlas(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof(value)));
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{BlasProduct::kWorkspaceBytes});
  for (const auto operand :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    if (groups > 1) prefer(operand, uint32_t{16});
  }
  // Partial sums stay in FP32, and are added in a fixed order.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  // cuBLASLt caches this choice by shape.
  cublasLtMatmulHeuristicResult_t choice{};
  int found = 0;
  CheckBlas(cublasLtMatmulAlgoGetHeuristic(queue.blas, &description, &a, &b, &c, &c, &preference, 1,
                                           &choice, &found));
  if (found == 0) {
    throw Error("cuBLASLt has no kernel for {} tokens by a {} x {} matrix", output.rows,
                weight.rows, weight.cols);
  }
  const float alpha = 1;
  const float beta = product.add ? 1 : 0;
  CheckBlas(cublasLtMatmul(queue.blas, &description, &alpha, weight.data, &a, product.input, &b,
                           &beta, output.data, &c, output.data, &c, &choice.algo, product.workspace,
                           BlasProduct::kWorkspaceBytes, queue.stream));
}

}  // namespace sluice::cuda
