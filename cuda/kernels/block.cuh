// Launching a flat grid of blocks, and combining the values of a block's threads.
#ifndef SLUICE_CUDA_KERNELS_BLOCK_CUH_
#define SLUICE_CUDA_KERNELS_BLOCK_CUH_

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "backend/failure.h"
#include "cuda/kernels/access.cuh"
#include "cuda/runtime.h"

namespace sluice::cuda {

constexpr unsigned kWarp = 32;
constexpr size_t kMaxBlocks = INT32_MAX;

template <class Job>
void Launch(void (*kernel)(Job), size_t blocks, unsigned threads, Job job, cudaStream_t stream) {
  if (blocks > kMaxBlocks) {
    Fail(SLUICE_UNSUPPORTED, "this call needs %zu CUDA blocks, but a grid has at most %zu", blocks,
         kMaxBlocks);
  }
  void* arguments[] = {&job};
  Check(cudaLaunchKernel(kernel, dim3(static_cast<unsigned>(blocks)), dim3(threads), arguments, 0,
                         stream),
        "launch a kernel");
}

struct Sum {
  SLUICE_DEVICE float operator()(float a, float b) const { return a + b; }
};
// Ignores NaN.
struct Most {
  SLUICE_DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Every thread of the warp gets the same result.
template <class Combine>
SLUICE_DEVICE float AcrossWarp(float value, Combine combine) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(0xFFFFFFFFu, value, distance));
  }
  return value;
}

// Every thread of the block gets the same result. `nothing` combines to no effect.
template <class Combine>
SLUICE_DEVICE float AcrossBlock(float value, float nothing, Combine combine) {
  __shared__ float of_warp[kWarp];
  const unsigned lane = threadIdx.x % kWarp;
  value = AcrossWarp(value, combine);
  if (lane == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();  // all are written
  value = lane < blockDim.x / kWarp ? of_warp[lane] : nothing;
  __syncthreads();  // all are read, so the next call may write
  return AcrossWarp(value, combine);
}

}  // namespace sluice::cuda

#endif  // SLUICE_CUDA_KERNELS_BLOCK_CUH_
