// A matrix that owns its memory, for tests, benchmarks and the demo. Its last element is followed
// by a guard page, so any access past the end faults. Its conversions share no code with the
// library's.
#ifndef SLUICE_TESTS_SUPPORT_VALUES_H_
#define SLUICE_TESTS_SUPPORT_VALUES_H_

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>

#include "sluice/sluice.h"
#include "tests/support/blocks.h"
#include "tests/support/random.h"
#include "tests/support/system.h"

namespace sluice::test {

inline constexpr sluice_dtype kFloatDtypes[] = {SLUICE_F32, SLUICE_F16, SLUICE_BF16};

const char* Name(sluice_dtype dtype);
// The unit of padding and offsets: what a row must be aligned to.
inline int64_t SizeOf(sluice_dtype dtype) {
  return dtype == SLUICE_F32 ? 4 : dtype == SLUICE_MXFP4 || dtype == SLUICE_F8_E4M3 ? 1 : 2;
}

template <class To, class From>
To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof(to));
  return to;
}

// Rounds to nearest even.
uint32_t Encode(sluice_dtype dtype, float value);

inline float Decode(sluice_dtype dtype, uint32_t bits) {
  if (dtype == SLUICE_F32) return BitCast<float>(bits);
  if (dtype == SLUICE_BF16) return BitCast<float>(bits << 16);
  if (dtype == SLUICE_F8_E4M3) {
    const int exponent = bits / 8 % 16, fraction = bits % 8;
    const float value =
        exponent == 0 ? fraction / 512.0f : (8 + fraction) * (1 << exponent) / 1024.0f;
    return bits % 128 == 127 ? NAN : bits < 128 ? value : -value;
  }
  const uint32_t magnitude = bits & 0x7FFF;
  if (magnitude > 0x7C00) return NAN;
  const float value = magnitude == 0x7C00 ? INFINITY : BitCast<float>(magnitude << 13) * 0x1p112f;
  return BitCast<float>(BitCast<uint32_t>(value) | (bits & 0x8000) << 16);
}

class Values {
 public:
  // Every byte starts as 0xFF, which is NaN in each dtype. `padding` elements, of two bytes in a
  // block format, follow each row but the last.
  Values(sluice_dtype dtype, int64_t rows, int64_t cols, int64_t padding = 0);

  // For a block format, random bits of about that scale. Such values can be read, but not set.
  static Values Gaussian(Random& random, sluice_dtype dtype, int64_t rows, int64_t cols,
                         float scale = 1, int64_t padding = 0);
  // A copy, converted to `dtype`.
  Values As(sluice_dtype dtype, int64_t padding = 0) const;

  sluice_dtype dtype() const { return view_.dtype; }
  int64_t rows() const { return view_.rows; }
  int64_t cols() const { return view_.cols; }
  const float* floats() const { return static_cast<const float*>(view_.data); }
  uint8_t* Row(int64_t row) const {
    return static_cast<uint8_t*>(view_.data) + row * view_.row_bytes;
  }
  static int64_t Bytes(sluice_dtype dtype, int64_t cols);
  int64_t RowBytes() const { return Bytes(dtype(), cols()); }

  operator const sluice_matrix&() const { return view_; }  // NOLINT(google-explicit-constructor)
  sluice_matrix Slice(int64_t row, int64_t rows, int64_t col, int64_t cols) const;

  uint32_t Bits(int64_t row, int64_t col) const;
  void SetBits(int64_t row, int64_t col, uint32_t bits);
  float Get(int64_t row, int64_t col) const;
  void Set(int64_t row, int64_t col, float value) { SetBits(row, col, Encode(dtype(), value)); }

  // Whether every byte, or every byte of padding, is still 0xFF.
  bool Untouched() const { return UntouchedFrom(0); }
  bool PaddingUntouched() const { return UntouchedFrom(cols()); }

 private:
  std::byte* At(int64_t row, int64_t col) const;
  bool UntouchedFrom(int64_t col) const;

  Pages mapping_;
  sluice_matrix view_;
};

}  // namespace sluice::test

#endif  // SLUICE_TESTS_SUPPORT_VALUES_H_
