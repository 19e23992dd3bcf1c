// The rows of an f32 ggml tensor, as Sluice's matrices.
#ifndef SLUICE_INTEGRATIONS_GGML_RUN_ROWS_H_
#define SLUICE_INTEGRATIONS_GGML_RUN_ROWS_H_

#include <cstdint>

#include "integrations/ggml/host/ggml.h"
#include "sluice/sluice.hpp"

namespace sluice::ggml {

inline float* RowAt(const Tensor& t, int64_t i1, int64_t i2 = 0, int64_t i3 = 0) {
  return reinterpret_cast<float*>(static_cast<char*>(t.data) + i1 * t.nb[1] + i2 * t.nb[2] +
                                  i3 * t.nb[3]);
}

// The bytes from each row to the next, if that is the same across dimensions 1 to 3 and no rows
// overlap; else 0.
inline int64_t UniformRowStride(const Tensor& t) {
  size_t stride = 0;
  size_t rows = 1;
  for (int dim = 1; dim < kDimensions; rows *= t.ne[dim++]) {
    if (t.ne[dim] == 1) continue;
    if (rows == 1) stride = t.nb[dim];
    if (t.nb[dim] != rows * stride || stride < t.ne[0] * sizeof(float)) return 0;
  }
  return static_cast<int64_t>(rows == 1 ? t.ne[0] * sizeof(float) : stride);
}

// Dimensions 1 to 3 as the rows of one matrix. They must have a uniform stride.
inline sluice_matrix AllRows(const Tensor& t) {
  return View(RowAt(t, 0), RowCount(t), t.ne[0], UniformRowStride(t));
}

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_RUN_ROWS_H_
