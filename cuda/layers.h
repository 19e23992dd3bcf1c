// Linear layers and the FFN on CUDA memory, as a sequence of kernels.
#ifndef SLUICE_CUDA_LAYERS_H_
#define SLUICE_CUDA_LAYERS_H_

#include <memory>
#include <optional>

#include "backend/backend.h"
#include "cuda/blas.h"
#include "cuda/runtime.h"

namespace sluice::cuda {

class Layers {
 public:
  // All weights are GpuWeights of the current device. Scratch grows before anything is queued.
  void Run(Queue& queue, const Ffn& ffn, const Matrix& x, const Matrix& out);

 private:
  std::optional<std::unique_ptr<Blas>> blas_;  // tried at the first call that has many rows
};

}  // namespace sluice::cuda

#endif  // SLUICE_CUDA_LAYERS_H_
