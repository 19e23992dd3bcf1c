#include "backend/matrix.h"

#include <cstring>

namespace sluice {
namespace {

uintptr_t Begin(const Matrix& m) { return reinterpret_cast<uintptr_t>(m.data); }
uintptr_t End(const Matrix& m) { return Begin(m) + (m.rows - 1) * m.stride + m.RowBytes(); }

// Whether the bytes [begin, begin + size) meet a row of `m`.
bool Meets(uintptr_t begin, size_t size, const Matrix& m) {
  if (begin >= End(m) || begin + size <= Begin(m)) return false;
  if (begin <= Begin(m)) return true;
  const size_t offset = (begin - Begin(m)) % m.stride;
  return offset < m.RowBytes() || offset + size > m.stride;
}

}  // namespace

bool Overlap(const Matrix& a, const Matrix& b) {
  if (a.Empty() || b.Empty() || Begin(a) >= End(b) || Begin(b) >= End(a)) return false;
  if (a.stride == b.stride) {
    // Two rows that meet still do when both are moved up, until one of them is a first row.
    return Meets(Begin(a), a.RowBytes(), b) || Meets(Begin(b), b.RowBytes(), a);
  }
  for (size_t row = 0; row < a.rows; ++row) {
    if (Meets(Begin(a) + row * a.stride, a.RowBytes(), b)) return true;
  }
  return false;
}

void CopyRows(const Matrix& from, const Matrix& to) {
  if (from.Empty()) return;
  for (size_t row = 0; row < from.rows; ++row) {
    std::memcpy(to.Row(row), from.Row(row), from.RowBytes());
  }
}

void Deinterleave(const Matrix& pairs, const Matrix& even) {
  for (size_t row = 0; row < pairs.rows; ++row) {
    auto* both = reinterpret_cast<float*>(pairs.Row(row));
    auto* first = reinterpret_cast<float*>(even.Row(row));
    for (size_t col = 0; col < even.cols; ++col) {
      first[col] = both[2 * col];
      both[col] = both[2 * col + 1];
    }
  }
}

}  // namespace sluice
