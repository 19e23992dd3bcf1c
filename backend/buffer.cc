#include "backend/buffer.h"

#include "backend/failure.h"
#include "backend/system.h"

namespace sluice {
namespace {

constexpr size_t kCacheLine = 64;

}  // namespace

void Buffer::Reserve(size_t bytes, const char* purpose) {
  if (bytes <= size_) return;
  const std::align_val_t alignment{bytes >= kHugePage ? kHugePage : kCacheLine};
  void* memory = bytes <= PTRDIFF_MAX ? operator new(bytes, alignment, std::nothrow) : nullptr;
  if (memory == nullptr) {
    Fail(SLUICE_OUT_OF_MEMORY, "cannot allocate %zu bytes for %s", bytes, purpose);
  }
  data_ = {static_cast<std::byte*>(memory), Free{alignment}};
  size_ = bytes;
  // The last, partial huge page is left out, so that no memory is wasted.
  if (bytes >= kHugePage) AdviseHugePages(memory, bytes / kHugePage * kHugePage);
}

Matrix Buffer::Hold(size_t rows, size_t cols, sluice_dtype dtype) {
  const size_t stride = cols * ElementBytes(dtype);
  Reserve(SaturatingMulAdd(rows, stride), "scratch");
  return {data(), rows, cols, stride, dtype};
}

Matrix ApartFrom(const Matrix& out, const Matrix& x, Buffer& buffer) {
  if (!CrossesRows(x, out)) return x;
  const Matrix copy = buffer.Hold(x.rows, x.cols, x.dtype);
  CopyRows(x, copy);
  return copy;
}

}  // namespace sluice
