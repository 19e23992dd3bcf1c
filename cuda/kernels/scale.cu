// Rounds a layer's inputs to f16 for tensor cores. f16 ends at 65504, which real activations pass,
// so each row is first scaled by the power of two that puts its largest value near the top.

#include <algorithm>

#include "cuda/kernels/block.cuh"
#include "cuda/kernels/kernels.h"

namespace sluice::cuda {
namespace {

constexpr unsigned kMostThreads = 1024;
constexpr int kValues = 8;

struct ScaleJob {
  Matrix x;
  Matrix halves;
  float* scales;
};

// One block for each row.
__global__ void __launch_bounds__(kMostThreads) ScaleToF16(const ScaleJob job) {
  const size_t row = blockIdx.x;
  float most = 0;
  float values[kValues];
  const size_t first = size_t{threadIdx.x} * kValues;
  const size_t step = size_t{blockDim.x} * kValues;
  for (size_t col = first; col < job.x.cols; col += step) {
    FetchAny(job.x, row, col, values);
#pragma unroll
    for (const float value : values) most = fmaxf(most, fabsf(value));
  }
  most = AcrossBlock(most, 0, Most());

  // The largest value lands in [2^14, 2^15). Both the scale and its inverse are normal numbers.
  const uint32_t largest = __float_as_uint(most) >> 23;
  const uint32_t exponent = largest > 15 ? largest - 14 : 1;
  const float inverse = __uint_as_float((254 - exponent) << 23);
  if (threadIdx.x == 0) job.scales[row] = __uint_as_float(exponent << 23);
  for (size_t col = first; col < job.x.cols; col += step) {
    FetchAny(job.x, row, col, values);
#pragma unroll
    for (float& value : values) value = FiniteUpTo(0x1.ffcp14f, value * inverse);
    Store<F16>(values, job.x.cols - col, At<F16>(job.halves, row, col));
  }
}

}  // namespace

void QueueScaleToF16(const Matrix& x, const Matrix& halves, float* scales, cudaStream_t stream) {
  const size_t threads =
      std::min<size_t>(RoundUp(DivCeil(x.cols, 2 * kValues), kWarp), kMostThreads);
  Launch(ScaleToF16, {x.rows, threads}, ScaleJob{x, halves, scales}, stream);
}

// All kernels but wgmma.cu's are built for the same architectures, and this is the quickest to
// load.
cudaError_t FindKernelImage(int& architecture) {
  cudaFuncAttributes attributes{};
  const cudaError_t error = cudaFuncGetAttributes(&attributes, ScaleToF16);
  architecture = attributes.ptxVersion;
  return error;
}

}  // namespace sluice::cuda
