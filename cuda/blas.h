// cuBLASLt, loaded at first use so that the library does not depend on it.
#ifndef SLUICE_CUDA_BLAS_H_
#define SLUICE_CUDA_BLAS_H_

#include <cuda_runtime.h>

#include <cstddef>
#include <memory>

#include "backend/matrix.h"

namespace sluice::cuda {

// One context's use of it. `device` is current in every call.
class Blas {
 public:
  static constexpr size_t kWorkspaceBytes = size_t{32} << 20;  // what Hopper's kernels can use

  explicit Blas(int device);
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;
  ~Blas();

  // Whether the library, which $SLUICE_CUBLASLT may name, is there. Only the first call tries.
  bool Load();

  // sums = x * transpose(weights), plus the old sums if `accumulate`. `x` and `weights` have one
  // dtype, and `sums` is f32, as is all summing; f32 inputs are never rounded. Returns false,
  // having queued nothing, if cuBLASLt is not there or has no kernel for these.
  bool Multiply(const Matrix& x, const Matrix& weights, const Matrix& sums, bool accumulate,
                void* workspace, cudaStream_t stream);

  // Why one of those returned false, or null if none has.
  const char* Warning() const { return warning_[0] != '\0' ? warning_ : nullptr; }

 private:
  struct Library;

  int device_;
  bool tried_ = false;
  std::unique_ptr<Library> library_;
  char warning_[512] = {};
};

}  // namespace sluice::cuda

#endif  // SLUICE_CUDA_BLAS_H_
