// Stands in for CUDA's header of this name.
#ifndef SLUICE_TESTS_EMULATOR_INCLUDE_CUBLASLT_H_
#define SLUICE_TESTS_EMULATOR_INCLUDE_CUBLASLT_H_

#include <cuda_runtime.h>

// The emulator's soname is libcublasLt.so.emulated, so that is what the library opens.
#define CUBLAS_VER_MAJOR emulated

enum cudaDataType { CUDA_R_32F, CUDA_R_16F, CUDA_R_16BF };
enum cublasComputeType_t { CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_PEDANTIC };
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T };
enum cublasStatus_t {
  CUBLAS_STATUS_SUCCESS,
  CUBLAS_STATUS_ALLOC_FAILED,
  CUBLAS_STATUS_INVALID_VALUE,
  CUBLAS_STATUS_NOT_SUPPORTED,
};
enum cublasLtMatmulDescAttributes_t { CUBLASLT_MATMUL_DESC_TRANSA };
enum cublasLtMatmulPreferenceAttributes_t {
  CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
  CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
  CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
  CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
  CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
  CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
};
enum cublasLtReductionScheme_t { CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE = 2 };
enum cublasLtMatrixLayoutAttribute_t {
  CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
  CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
};

using cublasLtHandle_t = int*;
struct cublasLtMatmulDescOpaque_t {
  cublasComputeType_t compute;
  int32_t transpose_a;
};
struct cublasLtMatrixLayoutOpaque_t {
  cudaDataType type;
  uint64_t rows;
  uint64_t cols;
  int64_t pitch;
  int32_t batch_count = 1;
  int64_t batch_offset = 0;
};
struct cublasLtMatmulPreferenceOpaque_t {
  uint32_t alignment[4];
  uint64_t workspace_bytes;
  uint32_t reduction_schemes;
};
// An algorithm relies on all that the preference allowed it.
using cublasLtMatmulAlgo_t = cublasLtMatmulPreferenceOpaque_t;
struct cublasLtMatmulHeuristicResult_t {
  cublasLtMatmulAlgo_t algo;
};

extern "C" {
using Product = cublasLtMatmulDescOpaque_t;
using Layout = cublasLtMatrixLayoutOpaque_t;
using Preference = cublasLtMatmulPreferenceOpaque_t;

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle);
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle);
const char* cublasLtGetStatusString(cublasStatus_t status);
cublasStatus_t cublasLtMatmulDescInit_internal(Product* product, size_t size,
                                               cublasComputeType_t compute, cudaDataType scale);
cublasStatus_t cublasLtMatmulDescSetAttribute(Product* product, cublasLtMatmulDescAttributes_t name,
                                              const void* value, size_t size);
cublasStatus_t cublasLtMatrixLayoutInit_internal(Layout* layout, size_t size, cudaDataType type,
                                                 uint64_t rows, uint64_t cols, int64_t pitch);
cublasStatus_t cublasLtMatrixLayoutSetAttribute(Layout* layout,
                                                cublasLtMatrixLayoutAttribute_t name,
                                                const void* value, size_t size);
cublasStatus_t cublasLtMatmulPreferenceInit_internal(Preference* preference, size_t size);
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(Preference* preference,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void* value, size_t size);
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, Product* product, Layout* a,
                                              Layout* b, Layout* c, Layout* d,
                                              Preference* preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t* results, int* found);
cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, Product* product, const void* alpha,
                              const void* a, Layout* a_layout, const void* b, Layout* b_layout,
                              const void* beta, const void* c, Layout* c_layout, void* d,
                              Layout* d_layout, const cublasLtMatmulAlgo_t* algo, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream);
}

#endif  // SLUICE_TESTS_EMULATOR_INCLUDE_CUBLASLT_H_
