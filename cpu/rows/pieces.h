// Lets an f32 kernel work on any dtype, a piece of a row at a time.
#ifndef SLUICE_CPU_ROWS_PIECES_H_
#define SLUICE_CPU_ROWS_PIECES_H_

#include <algorithm>
#include <cstddef>

#include "backend/matrix.h"
#include "cpu/targets.h"

namespace sluice::cpu {

// Whole blocks of every format, which stay in L1 as f32.
inline constexpr size_t kPieceCols = 2048;

// Converts one row. Either `x` or `out` is f32, and `out` is a dtype that sluice_convert writes.
void ConvertRow(const Target& target, const Matrix& x, const Matrix& out);

// One row of at most kCols, as f32: the row itself if that is its dtype, and else a copy.
template <size_t kCols = kPieceCols>
class Floats {
 public:
  Floats(const Target& target, const Matrix& row) : target_(target), row_(row) {}
  Floats(const Floats&) = delete;
  Floats& operator=(const Floats&) = delete;
  ~Floats() = default;

  float* data() { return row_.dtype == SLUICE_F32 ? reinterpret_cast<float*>(row_.data) : copy_; }

  const float* Read() {
    if (row_.dtype != SLUICE_F32) ConvertRow(target_, row_, RowOfWords(copy_, row_.cols));
    return data();
  }

  // After data() has been filled.
  void Write() {
    if (row_.dtype != SLUICE_F32) ConvertRow(target_, RowOfWords(copy_, row_.cols), row_);
  }

 private:
  const Target& target_;
  const Matrix row_;
  alignas(kCacheLine) float copy_[kCols];
};

// Numbers the pieces of a matrix, row by row.
class Pieces {
 public:
  explicit Pieces(const Matrix& shape)
      : across_(DivCeil(shape.cols, kPieceCols)), count_(shape.rows * across_), cols_(shape.cols) {}

  size_t count() const { return count_; }
  size_t values() const { return std::min(cols_, kPieceCols); }
  size_t RowOf(size_t piece) const { return across_ == 1 ? piece : piece / across_; }

  // Those columns of that row of `m`.
  Matrix Of(const Matrix& m, size_t piece, size_t row) const {
    const size_t col = (piece - RowOf(piece) * across_) * kPieceCols;
    return m.Rows(row, 1).Cols(col, std::min(kPieceCols, cols_ - col));
  }
  Matrix Of(const Matrix& m, size_t piece) const { return Of(m, piece, RowOf(piece)); }

 private:
  size_t across_;
  size_t count_;
  size_t cols_;
};

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_ROWS_PIECES_H_
