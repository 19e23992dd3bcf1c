// Rounds 32 floats to one block, for every backend. The steps and their order are those that define
// the formats in GGUF, so the bytes are the same as the gguf package's.
//
// Both formats are an f16 scale and then codes. Quantize returns the scale as f32, and writes the
// codes as 16-bit words, which is all the alignment that a block has. A NaN becomes its block's
// scale. So does an infinity, or a value that needs a scale beyond f16's range.
#ifndef SLUICE_BACKEND_QUANTIZERS_H_
#define SLUICE_BACKEND_QUANTIZERS_H_

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "backend/failure.h"
#include "backend/portable.h"
#include "sluice/sluice.h"

namespace sluice {

inline constexpr int kQuantizedValues = 32;

// As integers, magnitudes keep their order, and NaN is the greatest.
SLUICE_PORTABLE int32_t MagnitudeBits(float value) {
  int32_t bits;
  memcpy(&bits, &value, sizeof(bits));
  return bits & INT32_MAX;
}

// The first of the values with the greatest magnitude.
SLUICE_PORTABLE float Extreme(const float* x) {
  int32_t most = 0;
  SLUICE_UNROLL
  for (int i = 0; i < kQuantizedValues; ++i) {
    most = MagnitudeBits(x[i]) > most ? MagnitudeBits(x[i]) : most;
  }
  float extreme = 0;
  SLUICE_UNROLL
  for (int i = kQuantizedValues; i-- > 0;) extreme = MagnitudeBits(x[i]) == most ? x[i] : extreme;
  return extreme;
}

// Truncates, and gives 0 for NaN and infinity.
SLUICE_PORTABLE int32_t Truncate(float value) {
  return static_cast<int32_t>(fabsf(value) <= FLT_MAX ? value : 0.0f);
}

// Rounded once. nvcc would otherwise fuse it with a sum that follows.
SLUICE_PORTABLE float Times(float a, float b) {
#ifdef __CUDA_ARCH__
  return __fmul_rn(a, b);
#else
  return a * b;
#endif
}

struct ToQ8_0 {
  static constexpr int kCodeWords = 16;

  static SLUICE_PORTABLE float Quantize(const float* x, uint16_t* codes) {
    const float scale = fabsf(Extreme(x)) / 127;
    const float inverse = scale == 0 ? 0 : 1 / scale;
    const auto code = [&](int i) {
      // Halves round away from zero. Adding 0.5 would also round up the float just under a half.
      const float scaled = Times(x[i], inverse);
      return Truncate(scaled + copysignf(0x1.fffffep-2f, scaled)) & 0xFF;
    };
    SLUICE_UNROLL
    for (int i = 0; i < kCodeWords; ++i) codes[i] = code(2 * i) | code(2 * i + 1) << 8;
    return scale;
  }
};

struct ToQ4_0 {
  static constexpr int kCodeWords = 8;

  static SLUICE_PORTABLE float Quantize(const float* x, uint16_t* codes) {
    const float scale = Extreme(x) / -8;
    const float inverse = scale == 0 ? 0 : 1 / scale;
    const auto code = [&](int i) {
      const int32_t rounded = Truncate(Times(x[i], inverse) + 8.5f);
      return rounded < 15 ? rounded : 15;
    };
    SLUICE_UNROLL
    for (int i = 0; i < kCodeWords; ++i) {
      codes[i] =
          code(2 * i) | code(2 * i + 16) << 4 | code(2 * i + 1) << 8 | code(2 * i + 17) << 12;
    }
    return scale;
  }
};

// Calls visit(ToQ8_0()) or visit(ToQ4_0()).
template <class Visit>
void WithQuantizer(sluice_dtype dtype, const Visit& visit) {
  switch (dtype) {
    case SLUICE_Q8_0:
      return visit(ToQ8_0());
    case SLUICE_Q4_0:
      return visit(ToQ4_0());
    default:
      Fail(SLUICE_UNSUPPORTED, "there is no quantizer for dtype %d", dtype);
  }
}

}  // namespace sluice

#endif  // SLUICE_BACKEND_QUANTIZERS_H_
