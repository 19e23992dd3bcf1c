// GGUF's block formats, a value at a time. This shares only the codebooks with the library, and
// tests/ggml/decoding_test.cc holds the library to ggml's own decoder as well.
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
  int scale_at;  // the offset of the f16 scale, or of what stands for it
  // Of random bits at a scale of 1: the values' standard deviation, and the second f16 that centres
  // them on zero. That is 0 if the format has none.
  float spread;
  float centre;
};

inline constexpr BlockFormat kBlockFormats[] = {{"Q8_0", SLUICE_Q8_0, 32, 34, 0, 74, 0},
                                                {"Q4_0", SLUICE_Q4_0, 32, 18, 0, 4.6f, 0},
                                                {"Q4_1", SLUICE_Q4_1, 32, 20, 0, 4.6f, -7.5f},
                                                {"Q5_0", SLUICE_Q5_0, 32, 22, 0, 9.2f, 0},
                                                {"Q5_1", SLUICE_Q5_1, 32, 24, 0, 9.2f, -15.5f},
                                                {"Q2_K", SLUICE_Q2_K, 256, 84, 80, 14, 1.5f},
                                                {"Q3_K", SLUICE_Q3_K, 256, 110, 108, 43, 0},
                                                {"Q4_K", SLUICE_Q4_K, 256, 144, 0, 260, 7.5f},
                                                {"Q5_K", SLUICE_Q5_K, 256, 176, 0, 530, 15.5f},
                                                {"Q6_K", SLUICE_Q6_K, 256, 210, 208, 1370, 0},
                                                {"IQ2_XXS", SLUICE_IQ2_XXS, 256, 66, 0, 53, 0},
                                                {"IQ2_XS", SLUICE_IQ2_XS, 256, 74, 0, 56, 0},
                                                {"IQ2_S", SLUICE_IQ2_S, 256, 82, 0, 57, 0},
                                                {"IQ3_XXS", SLUICE_IQ3_XXS, 256, 98, 0, 143, 0},
                                                {"IQ3_S", SLUICE_IQ3_S, 256, 110, 0, 140, 0},
                                                {"IQ4_NL", SLUICE_IQ4_NL, 32, 18, 0, 67, 0},
                                                {"IQ4_XS", SLUICE_IQ4_XS, 256, 136, 0, 1240, 0},
                                                {"MXFP4", SLUICE_MXFP4, 32, 17, 0, 5.8f, 0},
                                                {"IQ1_S", SLUICE_IQ1_S, 256, 50, 0, 7.3f, 0},
                                                {"IQ1_M", SLUICE_IQ1_M, 256, 56, 48, 7.3f, 0},
                                                {"TQ1_0", SLUICE_TQ1_0, 256, 54, 52, 0.82f, 0},
                                                {"TQ2_0", SLUICE_TQ2_0, 256, 66, 64, 1.2f, 0},
                                                {"NVFP4", SLUICE_NVFP4, 64, 36, 0, 5.8f, 0},
                                                {"Q1_0", SLUICE_Q1_0, 128, 18, 0, 1, 0},
                                                {"Q2_0", SLUICE_Q2_0, 64, 18, 0, 1.2f, 0}};

// Null for any other dtype.
const BlockFormat* FindBlockFormat(sluice_dtype dtype);

float DecodeInBlock(sluice_dtype dtype, const uint8_t* block, int index);

// Sets the scale, and the second f16 if there is one. MXFP4 takes only the scale's power of two,
// and NVFP4 the nearest magnitudes that it has.
void SetScales(const BlockFormat& format, uint8_t* block, float scale, float min);

// Random bits, under scales of either sign that give values about as large as `deviation`.
void FillBlock(Random& random, const BlockFormat& format, uint8_t* block, float deviation);

}  // namespace sluice::test

#endif  // SLUICE_TESTS_SUPPORT_BLOCKS_H_
