// The one way in which scratch is laid out.
#ifndef SLUICE_CPU_CONTRACTS_CARVER_H_
#define SLUICE_CPU_CONTRACTS_CARVER_H_

#include <cstddef>

#include "backend/buffer.h"
#include "cpu/contracts/common.h"

namespace sluice::cpu {

// Hands out consecutive arrays, each on a cache line. Without memory, it only adds up their sizes.
class Carver {
 public:
  explicit Carver(std::byte* memory = nullptr) : memory_(memory) {}

  template <class T>
  T* Take(size_t rows, size_t cols = 1) {
    T* array = memory_ != nullptr ? reinterpret_cast<T*>(memory_ + bytes_) : nullptr;
    const size_t padded = SaturatingMulAdd(SaturatingMulAdd(rows, cols), sizeof(T), kCacheLine - 1);
    bytes_ = SaturatingMulAdd(padded / kCacheLine, kCacheLine, bytes_);
    return array;
  }
  size_t bytes() const { return bytes_; }

 private:
  std::byte* memory_;
  size_t bytes_ = 0;
};

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_CONTRACTS_CARVER_H_
