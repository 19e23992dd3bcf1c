// GGUF's block formats, a value at a time. This shares no code with the library, and
// tests/python/test_blocks.py holds the library to the gguf package's decoder as well.
#ifndef SLUICE_TESTS_SUPPORT_BLOCKS_H_
#define SLUICE_TESTS_SUPPORT_BLOCKS_H_

#include <cstdint>

#include "sluice/sluice.h"
#include "tests/support/random.h"

namespace sluice::test {

struct BlockFormat {
  const char* name;
  sluice_dtype dtype;
  int values;
  int bytes;
  int scale_at;  // the offset of the f16 scale
  bool has_min;  // a second f16 follows it
  float spread;  // the standard deviation of random bits' values, at a scale of 1
};

inline constexpr BlockFormat kBlockFormats[] = {{"Q8_0", SLUICE_Q8_0, 32, 34, 0, false, 74},
                                                {"Q4_0", SLUICE_Q4_0, 32, 18, 0, false, 4.6f},
                                                {"Q5_0", SLUICE_Q5_0, 32, 22, 0, false, 9.2f},
                                                {"Q4_K", SLUICE_Q4_K, 256, 144, 0, true, 260},
                                                {"Q5_K", SLUICE_Q5_K, 256, 176, 0, true, 530},
                                                {"Q6_K", SLUICE_Q6_K, 256, 210, 208, false, 1370}};

// Null for any other dtype.
const BlockFormat* FindBlockFormat(sluice_dtype dtype);

float DecodeInBlock(sluice_dtype dtype, const uint8_t* block, int index);

// Sets the scale, and the factor of the mins if there is one.
void SetScales(const BlockFormat& format, uint8_t* block, float scale, float min);

// Random bits, under scales of either sign that give values about as large as `deviation`.
void FillBlock(Random& random, const BlockFormat& format, uint8_t* block, float deviation);

}  // namespace sluice::test

#endif  // SLUICE_TESTS_SUPPORT_BLOCKS_H_
