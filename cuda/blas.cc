#include "cuda/blas.h"

#include <cublasLt.h>
#include <dlfcn.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "backend/failure.h"

#define SLUICE_QUOTE(text) #text
#define SLUICE_SONAME(major) "libcublasLt.so." SLUICE_QUOTE(major)

// The _internal ones are what cublasLt.h's inline functions call, to fill a descriptor in place.
#define SLUICE_BLAS_FUNCTIONS(X)           \
  X(cublasLtCreate)                        \
  X(cublasLtGetStatusString)               \
  X(cublasLtMatmul)                        \
  X(cublasLtMatmulAlgoGetHeuristic)        \
  X(cublasLtMatmulDescInit_internal)       \
  X(cublasLtMatmulDescSetAttribute)        \
  X(cublasLtMatmulPreferenceInit_internal) \
  X(cublasLtMatmulPreferenceSetAttribute)  \
  X(cublasLtMatrixLayoutInit_internal)     \
  X(cublasLtMatrixLayoutSetAttribute)

namespace sluice::cuda {

struct Blas::Library {
#define SLUICE_POINTER(name) decltype(&::name) name = nullptr;
  SLUICE_BLAS_FUNCTIONS(SLUICE_POINTER)
#undef SLUICE_POINTER
  cublasLtHandle_t handle = nullptr;

  // What the heuristic chose, if anything, so that a call being captured repeats its warm-up.
  using Problem = std::array<size_t, 13>;
  std::map<Problem, std::optional<cublasLtMatmulAlgo_t>> algorithms;
};

namespace {

cudaDataType DataType(sluice_dtype dtype) {
  switch (dtype) {
    case SLUICE_F32:
      return CUDA_R_32F;
    case SLUICE_F16:
      return CUDA_R_16F;
    case SLUICE_BF16:
      return CUDA_R_16BF;
    default:
      Fail(SLUICE_UNSUPPORTED, "dtype %d is not a float", dtype);
  }
}

// Of every row. Unless told otherwise, cuBLASLt assumes 256.
uint32_t Alignment(const Matrix& m, size_t to_second = 0) {
  const uintptr_t bits = reinterpret_cast<uintptr_t>(m.data) | m.stride | to_second | 256;
  return static_cast<uint32_t>(bits & (~bits + 1));
}

// Each device has one handle for good. Destroying a handle synchronises its device, which would
// invalidate any graph that the host is capturing. Threads may share one.
cublasStatus_t SharedHandle(void* module, int device, decltype(&cublasLtCreate) create,
                            cublasLtHandle_t& handle) {
  static std::mutex mutex;
  static auto& handles = *new std::map<std::pair<void*, int>, cublasLtHandle_t>;
  const std::lock_guard<std::mutex> lock(mutex);
  cublasLtHandle_t& shared = handles[{module, device}];
  handle = shared;
  const cublasStatus_t status = handle != nullptr ? CUBLAS_STATUS_SUCCESS : create(&handle);
  if (status == CUBLAS_STATUS_SUCCESS) shared = handle;
  return status;
}

}  // namespace

Blas::Blas(int device) : device_(device) {}

Blas::~Blas() = default;

bool Blas::Load() {
  if (std::exchange(tried_, true)) return library_ != nullptr;
  const auto missing = [&](const char* reason) {
    std::snprintf(warning_, sizeof(warning_),
                  "cuBLASLt did not load, so layers of many rows run far slower: %.250s. Put %s on "
                  "the loader's path, or name its file in SLUICE_CUBLASLT",
                  reason, SLUICE_SONAME(CUBLAS_VER_MAJOR));
    return false;
  };
  const char* path = std::getenv("SLUICE_CUBLASLT");
  if (path == nullptr || *path == '\0') path = SLUICE_SONAME(CUBLAS_VER_MAJOR);
  void* module = dlopen(path, RTLD_NOW | RTLD_LOCAL);  // for good: graphs may hold its kernels
  if (module == nullptr) return missing(dlerror());

  auto library = std::make_unique<Library>();
#define SLUICE_RESOLVE(name)                                                 \
  library->name = reinterpret_cast<decltype(&::name)>(dlsym(module, #name)); \
  if (library->name == nullptr) return missing("it has no " #name);
  SLUICE_BLAS_FUNCTIONS(SLUICE_RESOLVE)
#undef SLUICE_RESOLVE
  const cublasStatus_t status =
      SharedHandle(module, device_, library->cublasLtCreate, library->handle);
  if (status != CUBLAS_STATUS_SUCCESS) return missing(library->cublasLtGetStatusString(status));
  library_ = std::move(library);
  return true;
}

void Blas::NoteFallback(const Product& product) {
  if (library_ == nullptr) return;
  std::snprintf(
      warning_, sizeof(warning_),
      "cuBLASLt has no kernel for %zu rows of %zu inputs and %zu outputs, so that product "
      "runs far slower. Rows that start on 16-byte boundaries suit it best",
      product.x.rows, product.x.cols, product.sums.cols);
}

// cuBLASLt is column-major, so it sees each matrix transposed, and is asked for
// transpose(sums) = weights * transpose(x).
bool Blas::Multiply(const Product& wanted, void* workspace, cudaStream_t stream) {
  if (!Load()) return false;
  Library& lt = *library_;
  const Matrix& x = wanted.x;
  const Matrix& weights = wanted.weights;
  const Matrix& sums = wanted.sums;
  const uint32_t weights_alignment = Alignment(weights, wanted.second_weights);
  const uint32_t sums_alignment = Alignment(sums, wanted.second_sums);
  bool described = true;
  const auto describe = [&](cublasStatus_t status) {
    described &= status == CUBLAS_STATUS_SUCCESS;
  };

  // Pedantic, so that no environment variable can switch f32 to TF32 or to an emulation.
  cublasLtMatmulDescOpaque_t product;
  describe(lt.cublasLtMatmulDescInit_internal(
      &product, sizeof(product),
      x.dtype == SLUICE_F32 ? CUBLAS_COMPUTE_32F_PEDANTIC : CUBLAS_COMPUTE_32F, CUDA_R_32F));
  const int32_t transposed = CUBLAS_OP_T;
  describe(lt.cublasLtMatmulDescSetAttribute(&product, CUBLASLT_MATMUL_DESC_TRANSA, &transposed,
                                             sizeof(transposed)));

  cublasLtMatmulPreferenceOpaque_t preference;
  describe(lt.cublasLtMatmulPreferenceInit_internal(&preference, sizeof(preference)));
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    describe(
        lt.cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof(value)));
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kWorkspaceBytes});
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, weights_alignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, Alignment(x));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, sums_alignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, sums_alignment);
  if (sums.dtype != SLUICE_F32) {  // or split-K could add its parts up in 16 bits
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  }

  const auto lay_out = [&](const Matrix& m, size_t to_second) {
    const cudaDataType type = DataType(m.dtype);
    const auto pitch = static_cast<int64_t>(m.stride / ElementBytes(m.dtype));
    cublasLtMatrixLayoutOpaque_t layout;
    describe(
        lt.cublasLtMatrixLayoutInit_internal(&layout, sizeof(layout), type, m.cols, m.rows, pitch));
    const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
      describe(lt.cublasLtMatrixLayoutSetAttribute(&layout, attribute, &value, sizeof(value)));
    };
    if (wanted.second_sums != 0) {
      set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t{2});
      set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
          static_cast<int64_t>(to_second / ElementBytes(m.dtype)));
    }
    return layout;
  };
  auto a = lay_out(weights, wanted.second_weights);
  auto b = lay_out(x, 0);
  auto c = lay_out(sums, wanted.second_sums);
  if (!described) return false;

  const auto served = [&](cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS && status != CUBLAS_STATUS_NOT_SUPPORTED) {
      Fail(status == CUBLAS_STATUS_ALLOC_FAILED ? SLUICE_OUT_OF_MEMORY : SLUICE_DEVICE_ERROR,
           "cannot multiply with cuBLASLt: %s", lt.cublasLtGetStatusString(status));
    }
    return status == CUBLAS_STATUS_SUCCESS;
  };

  const Library::Problem problem = {x.rows,
                                    x.cols,
                                    sums.cols,
                                    static_cast<size_t>(x.dtype),
                                    static_cast<size_t>(sums.dtype),
                                    x.stride,
                                    weights.stride,
                                    sums.stride,
                                    Alignment(x),
                                    weights_alignment,
                                    sums_alignment,
                                    wanted.second_sums,
                                    wanted.second_weights};
  if (lt.algorithms.count(problem) == 0) {
    constexpr size_t kMostRemembered = 1 << 14;
    if (lt.algorithms.size() == kMostRemembered) lt.algorithms.clear();
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    const cublasStatus_t status = lt.cublasLtMatmulAlgoGetHeuristic(
        lt.handle, &product, &a, &b, &c, &c, &preference, 1, &best, &found);
    // It calls a pitch or a type that it cannot take an invalid value.
    const bool usable = status != CUBLAS_STATUS_INVALID_VALUE && served(status) && found != 0;
    lt.algorithms[problem] = usable ? std::optional(best.algo) : std::nullopt;
  }
  const std::optional<cublasLtMatmulAlgo_t>& algorithm = lt.algorithms[problem];

  const float alpha = 1;
  const float beta = wanted.accumulate ? 1 : 0;
  return algorithm && served(lt.cublasLtMatmul(lt.handle, &product, &alpha, weights.data, &a,
                                               x.data, &b, &beta, sums.data, &c, sums.data, &c,
                                               &*algorithm, workspace, kWorkspaceBytes, stream));
}

}  // namespace sluice::cuda
