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

  // sums = x * transpose(weights). `x` and `weights` have one dtype, and `sums` that or f32. All
  // summing is in f32, and f32 inputs are never rounded.
  struct Product {
    Matrix x;
    Matrix weights;
    Matrix sums;
    bool accumulate = false;  // adds to the old sums
    // If this is not 0, there is a second product of the same x. Its sums and weights are so many
    // bytes further on.
    size_t second_sums = 0;
    size_t second_weights = 0;
  };

  // Returns false, having queued nothing, if cuBLASLt is not there or has no kernel for this.
  bool Multiply(const Product& product, void* workspace, cudaStream_t stream);

  // For a product that Multiply has declined, and that will run on a much slower kernel.
  void NoteFallback(const Product& product);

  // Why cuBLASLt did not load, or the last such product. Null if there is neither.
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
