// Host memory for packed weights and for scratch.
#ifndef SLUICE_BACKEND_BUFFER_H_
#define SLUICE_BACKEND_BUFFER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>

#include "backend/matrix.h"

namespace sluice {

// Aligned to a cache line, and backed by huge pages where it is large and the system offers them.
class Buffer {
 public:
  // Makes room for `bytes`. Growing discards the contents. Fails with SLUICE_OUT_OF_MEMORY, naming
  // `purpose`, and is then as before.
  void Reserve(size_t bytes, const char* purpose);

  // Reserves a dense matrix of scratch.
  Matrix Hold(size_t rows, size_t cols, sluice_dtype dtype);

  std::byte* data() const { return data_.get(); }

 private:
  struct Free {
    std::align_val_t alignment;
    void operator()(std::byte* data) const { operator delete(data, alignment); }
  };

  std::unique_ptr<std::byte, Free> data_;
  size_t size_ = 0;
};

// `x`, or a copy of it in `buffer` if writing some rows of `out` could change other rows of `x`.
Matrix ApartFrom(const Matrix& out, const Matrix& x, Buffer& buffer);

// a b + c, or SIZE_MAX, which no Buffer can hold, if that overflows.
constexpr size_t SaturatingMulAdd(size_t a, size_t b, size_t c = 0) {
  return b != 0 && a > (SIZE_MAX - c) / b ? SIZE_MAX : a * b + c;
}

}  // namespace sluice

#endif  // SLUICE_BACKEND_BUFFER_H_
