// Test inputs that are the same everywhere. <random>'s distributions differ between standard
// libraries, and even between compiler flags; this uses integers and one exact scaling.
#ifndef SLUICE_TESTS_SUPPORT_RANDOM_H_
#define SLUICE_TESTS_SUPPORT_RANDOM_H_

#include <cstdint>

namespace sluice::test {

class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  // SplitMix64.
  uint64_t Bits() {
    uint64_t z = state_ += 0x9E3779B97F4A7C15u;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9u;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBu;
    return z ^ (z >> 31);
  }

  uint64_t Below(uint64_t limit) { return Bits() % limit; }

  // Close to a standard Gaussian: the sum of three uniform 21-bit numbers, which has variance 1
  // when each spans [-1, 1).
  float Gaussian() {
    constexpr uint64_t kMask = (1 << 21) - 1;
    const uint64_t bits = Bits();
    const uint64_t sum = (bits & kMask) + (bits >> 21 & kMask) + (bits >> 42 & kMask);
    return static_cast<float>(static_cast<int32_t>(sum) - (3 << 20)) * 0x1p-20f;
  }

 private:
  uint64_t state_;
};

}  // namespace sluice::test

#endif  // SLUICE_TESTS_SUPPORT_RANDOM_H_
