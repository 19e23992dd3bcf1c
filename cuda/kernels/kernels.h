// What the host code can queue. Each function launches one kernel on matrices in CUDA memory, with
// any alignment and stride, and returns at once. Results are not empty.
#ifndef SLUICE_CUDA_KERNELS_KERNELS_H_
#define SLUICE_CUDA_KERNELS_KERNELS_H_

#include <cuda_runtime.h>

#include "backend/backend.h"
#include "backend/matrix.h"
#include "backend/softmax.h"

namespace sluice::cuda {

// Beside the activations, in the kernels that take one.
inline constexpr sluice_activation kIdentity = -1;

// The values matrix[row][col] * scales[row] + bias[col]. Only f32 matrices have those two.
struct Operand {
  Matrix matrix;
  const float* scales = nullptr;
  const float* bias = nullptr;
};

// out = f(x), or if there is an `up`, f(x) * up. The inputs have one dtype. If that is neither f32
// nor the dtype of `out`, this only converts.
struct MapJob {
  sluice_activation f;
  Operand x;
  Operand up;
  Gating gating;
  bool within_bf16;  // keeps finite results finite: the top of f32's range rounds up to infinity
  Matrix out;
};
void QueueMap(const MapJob& job, cudaStream_t stream);

// Rounds x to f16 without losing its range: each row of `halves`, times its scale, is that of x.
void QueueScaleToF16(const Matrix& x, const Matrix& halves, float* scales, cudaStream_t stream);

void QueueSoftmax(const Softmax& softmax, const Matrix& x, const Matrix& out, cudaStream_t stream);

// For a few rows, where reading the weights is all the time: out = f(x up^T + bias), or with a gate
// of the same dtype, f(x gate^T + bias) * (x up^T + bias). `out` does not overlap x.
struct StreamJob {
  sluice_activation f;
  Gating gating;
  Matrix x;
  bool gated;
  Matrix gate;
  const float* gate_bias;
  Matrix up;
  const float* up_bias;
  Matrix out;
};
void QueueStream(const StreamJob& job, cudaStream_t stream);

// For many rows, without cuBLASLt: sums = x weights^T, in f32.
void QueueTiles(const Matrix& x, const Matrix& weights, const Matrix& sums, cudaStream_t stream);

// Whether the library has code that the current device can run.
cudaError_t FindKernelImage();

}  // namespace sluice::cuda

#endif  // SLUICE_CUDA_KERNELS_KERNELS_H_
