// Launching a flat grid of blocks, and combining the values of a warp's or a block's threads.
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

struct Grid {
  size_t blocks;
  size_t threads;
  size_t shared_bytes = 0;
  // Lets the kernel start before the previous one ends. It calls ptx::AwaitPreviousKernel.
  bool starts_early = false;
};

template <class Job>
void Launch(void (*kernel)(Job), const Grid& grid, const Job& job, cudaStream_t stream) {
  if (grid.blocks > kMaxBlocks) {
    Fail(SLUICE_UNSUPPORTED, "this call needs %zu CUDA blocks, but a grid has at most %zu",
         grid.blocks, kMaxBlocks);
  }
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{dim3(static_cast<unsigned>(grid.blocks)),
                                  dim3(static_cast<unsigned>(grid.threads)),
                                  grid.shared_bytes,
                                  stream,
                                  &early,
                                  grid.starts_early ? 1u : 0u};
  Check(cudaLaunchKernelEx(&config, kernel, job), "launch a kernel");
}

// The shuffle shows the compiler that this is the same for a whole warp, which then stays together.
SLUICE_DEVICE unsigned WarpIndex() { return __shfl_sync(0xFFFFFFFFu, threadIdx.x / kWarp, 0); }

struct Sum {
  SLUICE_DEVICE float operator()(float a, float b) const { return a + b; }
};
// Ignores NaN.
struct Most {
  SLUICE_DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Each kLanes neighbouring threads get the same result. The whole warp takes part.
template <unsigned kLanes, class T, class Combine>
SLUICE_DEVICE T Across(T value, Combine combine) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(0xFFFFFFFFu, value, distance));
  }
  return value;
}

// Lane i < kCount gets the warp's sum of values[i]. At each step a lane keeps half of its values
// and trades the others, so this takes kCount shuffles or so, and not five times as many.
template <int kCount, int kFirstCount = kCount>
SLUICE_DEVICE float SumEachAcrossWarp(const float (&values)[kCount]) {
  if constexpr (kCount == 1) {
    float sum = values[0];
#pragma unroll
    for (int distance = kFirstCount; distance < int{kWarp}; distance *= 2) {
      sum += __shfl_xor_sync(0xFFFFFFFFu, sum, distance);
    }
    return sum;
  } else {
    constexpr int kHalf = kCount / 2;
    const bool upper = (threadIdx.x & kHalf) != 0;
    float kept[kHalf];
#pragma unroll
    for (int i = 0; i < kHalf; ++i) {
      kept[i] = (upper ? values[kHalf + i] : values[i]) +
                __shfl_xor_sync(0xFFFFFFFFu, upper ? values[i] : values[kHalf + i], kHalf);
    }
    return SumEachAcrossWarp<kHalf, kFirstCount>(kept);
  }
}

// Every thread of the block gets the same result. `nothing` combines to no effect.
template <class Combine>
SLUICE_DEVICE float AcrossBlock(float value, float nothing, Combine combine) {
  __shared__ float of_warp[kWarp];
  const unsigned lane = threadIdx.x % kWarp;
  value = Across<kWarp>(value, combine);
  if (lane == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();  // all are written
  value = lane < blockDim.x / kWarp ? of_warp[lane] : nothing;
  __syncthreads();  // all are read, so the next call may write
  return Across<kWarp>(value, combine);
}

}  // namespace sluice::cuda

#endif  // SLUICE_CUDA_KERNELS_BLOCK_CUH_
