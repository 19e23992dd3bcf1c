// Stands in for CUDA's header of this name.
#ifndef SLUICE_TESTS_EMULATOR_INCLUDE_CUDA_BF16_H_
#define SLUICE_TESTS_EMULATOR_INCLUDE_CUDA_BF16_H_

#include "tests/support/values.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier): this is CUDA's name
inline uint32_t __floats2bfloat162_rn(float low, float high) {
  return sluice::test::Encode(SLUICE_BF16, low) | sluice::test::Encode(SLUICE_BF16, high) << 16;
}

#endif  // SLUICE_TESTS_EMULATOR_INCLUDE_CUDA_BF16_H_
