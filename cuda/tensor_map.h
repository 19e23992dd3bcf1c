// Describes a matrix to Hopper's tensor memory accelerator (TMA).
#ifndef SLUICE_CUDA_TENSOR_MAP_H_
#define SLUICE_CUDA_TENSOR_MAP_H_

#include <cuda.h>

#include "backend/matrix.h"

namespace sluice::cuda {

// For copying boxes of `box_rows` x 64 from a bf16 matrix, into the 128-byte swizzle. Its rows
// start on 16-byte boundaries.
CUtensorMap SwizzledBoxes(const Matrix& matrix, unsigned box_rows);

}  // namespace sluice::cuda

#endif  // SLUICE_CUDA_TENSOR_MAP_H_
