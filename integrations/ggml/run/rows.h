// The rows of an f32 ggml tensor, as Sluice's matrices.
#ifndef SLUICE_INTEGRATIONS_GGML_RUN_ROWS_H_
#define SLUICE_INTEGRATIONS_GGML_RUN_ROWS_H_

#include <algorithm>
#include <cstdint>

#include "integrations/ggml/host/ggml.h"
#include "sluice/sluice.hpp"

namespace sluice::ggml {

inline float* RowAt(const Tensor& t, int64_t i1, int64_t i2 = 0, int64_t i3 = 0) {
  return reinterpret_cast<float*>(static_cast<char*>(t.data) + i1 * t.nb[1] + i2 * t.nb[2] +
                                  i3 * t.nb[3]);
}

struct RowIndex {
  int64_t i1, i2, i3;
};

// A tensor's address, shape and strides, for a task to keep.
struct Strided {
  explicit Strided(const Tensor& t) : data(static_cast<char*>(t.data)) {
    std::copy_n(t.ne, kDimensions, ne);
    std::copy_n(t.nb, kDimensions, nb);
  }

  // The same shape in f32, with no gaps.
  Strided DenseAt(void* address) const {
    Strided dense = *this;
    dense.data = static_cast<char*>(address);
    dense.nb[0] = sizeof(float);
    for (int dim = 1; dim < kDimensions; ++dim) dense.nb[dim] = dense.nb[dim - 1] * ne[dim - 1];
    return dense;
  }

  int64_t rows() const { return ne[1] * ne[2] * ne[3]; }
  RowIndex IndexOfRow(int64_t i) const {
    return i < ne[1] ? RowIndex{i, 0, 0}
                     : RowIndex{i % ne[1], i / ne[1] % ne[2], i / ne[1] / ne[2]};
  }

  float* Row(int64_t i1, int64_t i2 = 0, int64_t i3 = 0) const {
    return reinterpret_cast<float*>(data + i1 * nb[1] + i2 * nb[2] + i3 * nb[3]);
  }
  float* Row(RowIndex row) const { return Row(row.i1, row.i2, row.i3); }
  // For a row of a larger tensor, over which this one repeats.
  float* RepeatedRow(RowIndex row) const {
    return Row(row.i1 % ne[1], row.i2 % ne[2], row.i3 % ne[3]);
  }

  template <class T>
  T At(int64_t i0, int64_t i1 = 0, int64_t i2 = 0) const {
    return *reinterpret_cast<const T*>(data + i0 * nb[0] + i1 * nb[1] + i2 * nb[2]);
  }

  char* data;
  int64_t ne[kDimensions];
  size_t nb[kDimensions];
};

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
