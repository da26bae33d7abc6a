#include <cublasLt.h>

#include "common/error.h"
#include "kernels/cuda/linear.h"

namespace sluice::cuda {
namespace {

void CheckBlas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    throw Error("cuBLASLt failed: {}", cublasLtGetStatusString(status));
  }
}

// A row-major matrix is its own transpose in cuBLAS's column-major order.
cublasLtMatrixLayoutOpaque_t Transposed(FloatType type, int rows, int cols) {
  cublasLtMatrixLayoutOpaque_t layout{};
  CheckBlas(cublasLtMatrixLayoutInit(&layout, type == FloatType::kF32 ? CUDA_R_32F : CUDA_R_16BF,
                                     cols, rows, cols));
  return layout;
}

}  // namespace

void RunBlasProduct(const Queue& queue, const Activations& input, const Weight& weight,
                    const Activations& output, bool add, std::byte* workspace) {
  cublasLtMatmulDescOpaque_t product{};
  CheckBlas(cublasLtMatmulDescInit(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  const cublasOperation_t transpose = CUBLAS_OP_T;
  CheckBlas(cublasLtMatmulDescSetAttribute(&product, CUBLASLT_MATMUL_DESC_TRANSA, &transpose,
                                           sizeof(transpose)));
  auto a = Transposed(weight.type, weight.rows, weight.cols);
  auto b = Transposed(input.type, input.rows, input.cols);
  auto c = Transposed(output.type, output.rows, output.cols);

  cublasLtMatmulPreferenceOpaque_t preference{};
  CheckBlas(cublasLtMatmulPreferenceInit(&preference));
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    CheckBlas(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof(value)));
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kBlasWorkspaceBytes});
  // Partial sums stay in FP32, and are added in a fixed order.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  // cuBLASLt caches this choice by shape.
  cublasLtMatmulHeuristicResult_t choice{};
  int found = 0;
  CheckBlas(cublasLtMatmulAlgoGetHeuristic(queue.blas, &product, &a, &b, &c, &c, &preference, 1,
                                           &choice, &found));
  if (found == 0) {
    throw Error("cuBLASLt has no kernel for {} tokens by a {} x {} matrix", input.rows, weight.rows,
                weight.cols);
  }
  const float alpha = 1;
  const float beta = add ? 1 : 0;
  CheckBlas(cublasLtMatmul(queue.blas, &product, &alpha, weight.data, &a, input.data, &b, &beta,
                           output.data, &c, output.data, &c, &choice.algo, workspace,
                           kBlasWorkspaceBytes, queue.stream));
}

}  // namespace sluice::cuda
