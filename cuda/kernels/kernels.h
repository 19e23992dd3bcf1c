// What the host code can queue. Each function launches its kernel on matrices in CUDA memory, and
// returns at once. Unless it says otherwise, they may have any alignment and stride. Results are
// not empty.
#ifndef SLUICE_CUDA_KERNELS_KERNELS_H_
#define SLUICE_CUDA_KERNELS_KERNELS_H_

#include <cuda_runtime.h>

#include "backend/backend.h"
#include "backend/matrix.h"
#include "backend/softmax.h"
#include "cuda/device.h"

namespace sluice::cuda {

// ---- Values ----

// Beside the activations, in the kernels that take one.
inline constexpr sluice_activation kIdentity = -1;

// The values matrix[row][col] * scales[row] + bias[col]. If there are several `parts`, matrices of
// this shape lie one below the other, and are added up first.
struct Operand {
  Matrix matrix;
  const float* scales = nullptr;
  const float* bias = nullptr;
  size_t parts = 1;
};

// out = f(x), or if there is an `up`, f(x) * up. The inputs have one dtype, and only f32 ones are
// more than their matrix. If that dtype is neither f32 nor that of `out`, this only converts.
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

// ---- Block formats ----

// Packed block weights are in panels of this many rows, and kernels take a strip of a row at a
// time. panels.cuh has the layout.
inline constexpr size_t kPanelRows = 16;
inline constexpr size_t kStripInputs = 256;

// A layer's weights. If they are in panels, their rows are padded to a whole one.
struct Layer {
  Matrix matrix;
  bool in_panels = false;
  const float* bias = nullptr;
};

// Copies between rows as GGUF has them, and the same rows in panels.
void QueuePack(const Matrix& rows, std::byte* panels, cudaStream_t stream);
void QueueUnpack(const std::byte* panels, const Matrix& rows, cudaStream_t stream);

// Fills `out`, of floats, with the part of `blocks` whose corner is at that row and column. The
// corner is at the start of a panel and of a strip.
void QueueDecode(const Layer& blocks, size_t first_row, size_t first_col, const Matrix& out,
                 cudaStream_t stream);

// From floats to Q8_0 or Q4_0.
void QueueQuantize(const Matrix& x, const Matrix& out, cudaStream_t stream);

// ---- Layers of a few rows, where reading the weights is all the time ----

// out = f(layers[0](x)), and if `gated`, times layers[1](x). Otherwise the two layers are the same.
// They have one dtype. x does not overlap `out`.
struct StreamJob {
  sluice_activation f;
  Gating gating;
  Matrix x;
  bool gated;
  Layer layers[2];
  bool within_bf16;  // as in MapJob
  Matrix out;
};

// Float weights, with f32 multiply-adds.
void QueueStreamFloats(const StreamJob& job, const Device& device, cudaStream_t stream);
// Block weights, at full precision and at fast, where x is rounded to int8 on the way.
void QueueStreamBlocksFull(const StreamJob& job, const Device& device, cudaStream_t stream);
void QueueStreamBlocksFast(const StreamJob& job, const Device& device, cudaStream_t stream);

// ---- Layers of many rows: sums = x * transpose(weights), in f32 ----

// Float weights, where cuBLASLt is missing or declines.
void QueueTiles(const Matrix& x, const Matrix& weights, const Matrix& sums, bool accumulate,
                cudaStream_t stream);

// Block weights, decoded to bf16 on their way to the tensor cores. Needs Device::has_wgmma. x is
// bf16, and its rows and those of `sums` start on 16-byte boundaries. To fill the GPU, the inputs
// are split into WgmmaParts, whose sums lie one below the other as in an Operand.
size_t WgmmaParts(size_t rows, const Matrix& weights, const Device& device);
void QueueWgmma(const Matrix& x, const Layer& weights, const Matrix& sums, size_t parts,
                cudaStream_t stream);

// ---- What the library has for the current device ----

// Fails if there is no code that it can run. Else gives the architecture, such as 80, that the
// code was written for, which may be older than the device.
cudaError_t FindKernelImage(int& architecture);
bool HasWgmmaImage();

}  // namespace sluice::cuda

#endif  // SLUICE_CUDA_KERNELS_KERNELS_H_
