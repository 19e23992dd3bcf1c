// cuBLASLt, loaded at first use so that the library does not depend on it.
#ifndef SLUICE_CUDA_BLAS_H_
#define SLUICE_CUDA_BLAS_H_

#include <cuda_runtime.h>

#include <cstddef>
#include <memory>

#include "backend/matrix.h"

namespace sluice::cuda {

class Blas {
 public:
  static constexpr size_t kWorkspaceBytes = size_t{32} << 20;  // what Hopper's kernels can use

  // For the current device. Null if the library, which $SLUICE_CUBLASLT may name, does not load.
  static std::unique_ptr<Blas> Load();

  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;
  ~Blas();

  // sums = x * transpose(weights), plus the old sums if `accumulate`. `x` and `weights` have one
  // dtype, and `sums` is f32, as is all summing; f32 inputs are never rounded. Returns false,
  // having queued nothing, if cuBLASLt has no kernel for these.
  bool Multiply(const Matrix& x, const Matrix& weights, const Matrix& sums, bool accumulate,
                void* workspace, cudaStream_t stream);

 private:
  struct Library;
  explicit Blas(std::unique_ptr<Library> library);

  std::unique_ptr<Library> library_;
};

}  // namespace sluice::cuda

#endif  // SLUICE_CUDA_BLAS_H_
