// Linear layers and the FFN on CUDA memory, as a sequence of kernels.
#ifndef SLUICE_CUDA_LAYERS_H_
#define SLUICE_CUDA_LAYERS_H_

#include "backend/backend.h"
#include "cuda/blas.h"
#include "cuda/device.h"
#include "cuda/runtime.h"

namespace sluice::cuda {

// All weights are GpuWeights of the current device. Scratch grows before anything is queued.
void QueueLayers(Queue& queue, const Device& device, Blas& blas, const Ffn& ffn, const Matrix& x,
                 const Matrix& out);

}  // namespace sluice::cuda

#endif  // SLUICE_CUDA_LAYERS_H_
