// A sluice_matrix that has passed the checks.
#ifndef SLUICE_BACKEND_MATRIX_H_
#define SLUICE_BACKEND_MATRIX_H_

#include <cstddef>
#include <cstdint>

#include "backend/dtype.h"
#include "sluice/sluice.h"

namespace sluice {

constexpr size_t DivCeil(size_t a, size_t b) { return (a + b - 1) / b; }
constexpr size_t RoundUp(size_t a, size_t b) { return DivCeil(a, b) * b; }

struct Matrix {
  std::byte* data = nullptr;
  size_t rows = 0;
  size_t cols = 0;
  size_t stride = 0;  // in bytes
  sluice_dtype dtype = SLUICE_F32;
  sluice_memory memory = SLUICE_HOST;

  bool Empty() const { return rows == 0 || cols == 0; }
  size_t RowBytes() const { return BytesOf(dtype, cols); }
  bool Dense() const { return rows <= 1 || stride == RowBytes(); }
  std::byte* Row(size_t row) const { return data + row * stride; }

  Matrix Rows(size_t first, size_t count) const {
    return {Row(first), count, cols, stride, dtype, memory};
  }
  Matrix Cols(size_t first, size_t count) const {
    return {data + BytesOf(dtype, first), rows, count, stride, dtype, memory};
  }
  // A dense matrix as one long row.
  Matrix Flat() const { return {data, 1, rows * cols, rows * RowBytes(), dtype, memory}; }
};

// 32-bit words of any meaning, to be compared or copied.
inline Matrix RowOfWords(const void* words, size_t count) {
  return {static_cast<std::byte*>(const_cast<void*>(words)), 1, count, 4 * count};
}
inline Matrix ColumnOfWords(const void* words, size_t count) {
  return words == nullptr ? Matrix{} : Matrix{RowOfWords(words, 1).data, count, 1, 4};
}

// Whether row i of one starts where row i of the other does, for all i. They have as many rows.
inline bool RowsCoincide(const Matrix& a, const Matrix& b) {
  return a.data == b.data && (a.rows <= 1 || a.stride == b.stride);
}

// Whether they have a byte in common. Matrices that interleave, such as the two halves of each row
// of one buffer, do not.
bool Overlap(const Matrix& a, const Matrix& b);

// Whether writing a row of `out` could change another row of `x`.
inline bool CrossesRows(const Matrix& x, const Matrix& out) {
  return !RowsCoincide(x, out) && Overlap(x, out);
}

// Copies between host matrices of one shape and dtype.
void CopyRows(const Matrix& from, const Matrix& to);

// Moves the even columns of `pairs` to `even`, and the odd ones to the first half of `pairs`. Both
// are f32, in host memory.
void Deinterleave(const Matrix& pairs, const Matrix& even);

}  // namespace sluice

#endif  // SLUICE_BACKEND_MATRIX_H_
