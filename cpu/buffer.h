// Memory for packed weights and for scratch.
#ifndef SLUICE_CPU_BUFFER_H_
#define SLUICE_CPU_BUFFER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>

namespace sluice::cpu {

// Aligned to a cache line, and backed by huge pages where it is large and the system offers them.
class Buffer {
 public:
  // Makes room for `bytes`. Growing discards the contents. Fails with SLUICE_OUT_OF_MEMORY, naming
  // `purpose`, and is then empty.
  void Reserve(size_t bytes, const char* purpose);

  std::byte* data() const { return data_.get(); }

 private:
  struct Free {
    std::align_val_t alignment;
    void operator()(std::byte* data) const { operator delete(data, alignment); }
  };

  std::unique_ptr<std::byte, Free> data_;
  size_t size_ = 0;
};

// a b + c, or SIZE_MAX, which no Buffer can hold, if that overflows.
constexpr size_t SaturatingMulAdd(size_t a, size_t b, size_t c = 0) {
  return b != 0 && a > (SIZE_MAX - c) / b ? SIZE_MAX : a * b + c;
}

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_BUFFER_H_
