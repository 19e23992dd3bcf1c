// Rounds a layer's inputs to f16 for tensor cores. f16 ends at 65504, which real activations pass,
// so each row is first scaled by the power of two that puts its largest value near the top.

#include "cuda/kernels/block.cuh"
#include "cuda/kernels/kernels.h"

namespace sluice::cuda {
namespace {

constexpr unsigned kThreads = 256;

struct ScaleJob {
  Matrix x;
  Matrix halves;
  float* scales;
};

// One block for each row.
__global__ void __launch_bounds__(kThreads) ScaleToF16(const ScaleJob job) {
  const size_t row = blockIdx.x;
  float most = 0;
  for (size_t col = threadIdx.x; col < job.x.cols; col += kThreads) {
    most = fmaxf(most, fabsf(LoadAny(job.x, row, col)));
  }
  most = AcrossBlock(most, 0, Most());

  // The largest value lands in [2^14, 2^15). Both the scale and its inverse are normal numbers.
  const uint32_t largest = __float_as_uint(most) >> 23;
  const uint32_t exponent = largest > 15 ? largest - 14 : 1;
  const float inverse = __uint_as_float((254 - exponent) << 23);
  if (threadIdx.x == 0) job.scales[row] = __uint_as_float(exponent << 23);
  for (size_t col = threadIdx.x; col < job.x.cols; col += kThreads) {
    const float scaled = LoadAny(job.x, row, col) * inverse;
    StoreOne<F16>(FiniteUpTo(0x1.ffcp14f, scaled), At<F16>(job.halves, row, col));
  }
}

}  // namespace

void QueueScaleToF16(const Matrix& x, const Matrix& halves, float* scales, cudaStream_t stream) {
  Launch(ScaleToF16, x.rows, kThreads, ScaleJob{x, halves, scales}, stream);
}

// All kernels are built for the same architectures, and this is the quickest to load.
cudaError_t FindKernelImage() {
  cudaFuncAttributes attributes;
  return cudaFuncGetAttributes(&attributes, ScaleToF16);
}

}  // namespace sluice::cuda
