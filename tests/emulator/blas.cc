// cuBLASLt's contract, as its documentation gives it: column-major, D = alpha op(A) B + beta C.

#include <cublasLt.h>

#include <cstring>
#include <vector>

#include "tests/emulator/state.h"
#include "tests/support/values.h"

namespace {

using namespace sluice::emulator;  // NOLINT(google-build-using-namespace)

size_t SizeOf(const Layout& layout) { return layout.type == CUDA_R_32F ? 4 : 2; }

constexpr sluice_dtype kDtypes[] = {SLUICE_F32, SLUICE_F16, SLUICE_BF16};

// That matrix of a batch.
char* InBatch(const void* data, const Layout& layout, int32_t index) {
  return static_cast<char*>(const_cast<void*>(data)) + index * layout.batch_offset * SizeOf(layout);
}

bool Valid(const void* data, const Layout& layout, uint32_t alignment) {
  const size_t bytes = ((layout.cols - 1) * layout.pitch + layout.rows) * SizeOf(layout);
  bool valid = layout.batch_offset >= 0;
  for (int32_t i = 0; i < layout.batch_count; ++i) {
    const char* first = InBatch(data, layout, i);
    valid = valid && Holds(first, bytes, cudaMemoryTypeDevice) &&
            (reinterpret_cast<uintptr_t>(first) | layout.pitch * SizeOf(layout)) % alignment == 0;
  }
  return valid;
}

// Dense, and column-major too.
std::vector<float> Read(const void* data, const Layout& layout) {
  std::vector<float> values(layout.rows * layout.cols);
  for (size_t i = 0; i < values.size(); ++i) {
    const size_t index = i / layout.rows * layout.pitch + i % layout.rows;
    const uint32_t bits = SizeOf(layout) == 4 ? static_cast<const uint32_t*>(data)[index]
                                              : static_cast<const uint16_t*>(data)[index];
    values[i] = sluice::test::Decode(kDtypes[layout.type], bits);
  }
  return values;
}

template <class T>
cublasStatus_t Assign(T& field, const void* value, size_t size) {
  if (size != sizeof(field)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&field, value, size);
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  *handle = new int(current_device);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  cudaDeviceSynchronize();
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return "it was misused"; }

cublasStatus_t cublasLtMatmulDescInit_internal(Product* product, size_t /*size*/,
                                               cublasComputeType_t compute,
                                               cudaDataType /*scale*/) {
  *product = {compute, CUBLAS_OP_N};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(Product* product,
                                              cublasLtMatmulDescAttributes_t /*name*/,
                                              const void* value, size_t size) {
  return Assign(product->transpose_a, value, size);
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(Layout* layout, size_t /*size*/, cudaDataType type,
                                                 uint64_t rows, uint64_t cols, int64_t pitch) {
  *layout = {type, rows, cols, pitch};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(Layout* layout,
                                                cublasLtMatrixLayoutAttribute_t name,
                                                const void* value, size_t size) {
  return name == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT ? Assign(layout->batch_count, value, size)
                                                    : Assign(layout->batch_offset, value, size);
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(Preference* preference, size_t /*size*/) {
  *preference = {{256, 256, 256, 256}, 0, 7};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(Preference* preference,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void* value, size_t size) {
  if (name == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
    return Assign(preference->reduction_schemes, value, size);
  return name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES
             ? Assign(preference->workspace_bytes, value, size)
             : Assign(preference->alignment[name], value, size);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, Product* /*product*/,
                                              Layout* /*a*/, Layout* /*b*/, Layout* /*c*/,
                                              Layout* /*d*/, Preference* preference, int /*wanted*/,
                                              cublasLtMatmulHeuristicResult_t* results,
                                              int* found) {
  *found = settings.blas_declines ? 0 : 1;
  results->algo = *preference;
  return settings.blas_declines ? CUBLAS_STATUS_NOT_SUPPORTED : CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, Product* product, const void* alpha,
                              const void* a, Layout* a_layout, const void* b, Layout* b_layout,
                              const void* beta, const void* c, Layout* c_layout, void* d,
                              Layout* d_layout, const cublasLtMatmulAlgo_t* algo, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  const Lock lock;
  const Layout la = *a_layout, lb = *b_layout, lc = *c_layout, ld = *d_layout;
  const size_t m = ld.rows, n = ld.cols, k = lb.rows;
  const bool shapes = product->transpose_a == CUBLAS_OP_T && la.rows == k && la.cols == m &&
                      lb.cols == n && lc.rows == m && lc.cols == n && m * n * k != 0 &&
                      la.batch_count == ld.batch_count && lb.batch_count == ld.batch_count &&
                      lc.batch_count == ld.batch_count;
  // f32 that is not pedantic may become TF32, and most reduction schemes sum in D's type.
  const bool sums_in_f32 =
      ld.type == CUDA_R_32F ||
      (ld.type == la.type && algo->reduction_schemes == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  const bool types = la.type == lb.type && lc.type == ld.type && sums_in_f32 &&
                     (la.type != CUDA_R_32F || product->compute == CUBLAS_COMPUTE_32F_PEDANTIC);
  if (*handle != current_device || !shapes || !types || !Valid(a, la, algo->alignment[0]) ||
      !Valid(b, lb, algo->alignment[1]) || !Valid(c, lc, algo->alignment[2]) ||
      !Valid(d, ld, algo->alignment[3]) || workspace_bytes < algo->workspace_bytes ||
      !Valid(workspace, {CUDA_R_32F, workspace_bytes / 4, 1, 0}, 256)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }

  ++counts.blas_calls;
  const float scale = *static_cast<const float*>(alpha);
  const float keep = *static_cast<const float*>(beta);
  const cudaError_t error = Enqueue(stream, [=] {
    for (int32_t index = 0; index < ld.batch_count; ++index) {
      // D is spoilt first, as a kernel writes some of it before it has read all of A and B.
      const std::vector<float> old = Read(InBatch(c, lc, index), lc);
      const auto element = [&](size_t i, size_t j) {
        return InBatch(d, ld, index) + (j * ld.pitch + i) * SizeOf(ld);
      };
      for (size_t j = 0; j < n; ++j) std::memset(element(0, j), 0xFF, m * SizeOf(ld));
      const std::vector<float> left = Read(InBatch(a, la, index), la),
                               right = Read(InBatch(b, lb, index), lb);
      for (size_t j = 0; j < n; ++j) {
        for (size_t i = 0; i < m; ++i) {
          float sum = 0;
          for (size_t p = 0; p < k; ++p) sum += left[i * k + p] * right[j * k + p];
          const uint32_t bits = sluice::test::Encode(
              kDtypes[ld.type], scale * sum + (keep == 0 ? 0 : keep * old[j * m + i]));
          std::memcpy(element(i, j), &bits, SizeOf(ld));
        }
      }
    }
  });
  return error == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}
