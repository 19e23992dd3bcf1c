// Stands in for CUDA's header of this name.
#ifndef SLUICE_TESTS_EMULATOR_INCLUDE_CUDA_FP16_H_
#define SLUICE_TESTS_EMULATOR_INCLUDE_CUDA_FP16_H_

#include "tests/support/values.h"

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names
inline uint16_t __ushort_as_half(uint16_t bits) { return bits; }
inline float __half2float(uint16_t half) { return sluice::test::Decode(SLUICE_F16, half); }
inline uint32_t __floats2half2_rn(float low, float high) {
  return sluice::test::Encode(SLUICE_F16, low) | sluice::test::Encode(SLUICE_F16, high) << 16;
}
// NOLINTEND(bugprone-reserved-identifier)

#endif  // SLUICE_TESTS_EMULATOR_INCLUDE_CUDA_FP16_H_
