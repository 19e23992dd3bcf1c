#include "tests/support/blocks.h"

#include <algorithm>
#include <bitset>
#include <cmath>
#include <cstring>

#include "backend/blocks/codebooks.h"
#include "tests/support/values.h"

namespace sluice::test {
namespace {

float Half(const uint8_t* bytes) { return Decode(SLUICE_F16, bytes[0] | bytes[1] << 8); }

int Field(const uint8_t* bytes, int byte, int from, int bits) {
  return bytes[byte] >> from & ((1 << bits) - 1);
}

// Q4_K's and Q5_K's scale (0) or min (1) for a group of 32.
int SixBits(const uint8_t* block, int group, int which) {
  const uint8_t* packed = block + 4;
  if (group < 4) return Field(packed, 4 * which + group, 0, 6);
  return Field(packed, 4 + group, 4 * which, 4) + 16 * Field(packed, 4 * which + group - 4, 6, 2);
}

// Bits [from, from + count) of a little-endian string of bits. They span at most two bytes.
int Bits(const uint8_t* bytes, int from, int count) {
  const int low = Field(bytes, from / 8, from % 8, count);
  const int rest = from % 8 + count - 8;
  return rest <= 0 ? low : low | Field(bytes, from / 8 + 1, 0, rest) << (count - rest);
}

// Of the 32 in 16 bytes, as in Q4_0.
int Nibble(const uint8_t* bytes, int i) { return Field(bytes, i % 16, i / 16 * 4, 4); }

// Of the 256 in 64 bytes, as in Q2_K.
int BitPair(const uint8_t* bytes, int index) {
  return Field(bytes, index / 128 * 32 + index % 32, index / 32 % 4 * 2, 2);
}

// Sign i of eight, of which seven are stored from bit `from` on.
int SignOfEight(const uint8_t* bytes, int from, int i) {
  const std::bitset<7> seven(Bits(bytes, from, 7));
  return static_cast<int>(i < 7 ? seven[i] : seven.count() % 2);
}

template <class Book>
float GridValue(int entry, int i, int negative) {
  const int8_t level = Book::kLevels[Book::kGrid[entry] >> (i % 4 * 8 + i / 4 * 4) & 15];
  return negative != 0 ? -level : level;
}

// Under a scale of 2 s + 1, shifted up or down by an eighth.
float Iq1Value(float d, int s, int entry, int i, int down) {
  return d * (2 * s + 1) *
         (GridValue<codebooks::IQ1>(entry, i, 0) + (down != 0 ? -0.125f : 0.125f));
}

// A digit after the point of byte / 256, in base 3.
int Trit(int byte, int digit) {
  return digit == 0 ? 3 * byte / 256 : Trit(3 * byte % 256, digit - 1);
}

// For IQ2 and IQ3. `b` is the block after its f16.
float DecodeOnGrid(sluice_dtype dtype, float d, const uint8_t* b, int index) {
  const int group = index / 32, eight = index / 8, four = index / 4;
  switch (dtype) {
    case SLUICE_IQ2_XXS: {
      const uint8_t* own = b + 8 * group;
      return d * (0.5f + Bits(own, 60, 4)) / 4 *
             GridValue<codebooks::IQ2_XXS>(own[eight % 4], index % 8,
                                           SignOfEight(own + 4, eight % 4 * 7, index % 8));
    }
    case SLUICE_IQ2_XS:
      return d * (0.5f + Bits(b + 64, index / 16 * 4, 4)) / 4 *
             GridValue<codebooks::IQ2_XS>(Bits(b, 16 * eight, 9), index % 8,
                                          SignOfEight(b, 16 * eight + 9, index % 8));
    case SLUICE_IQ2_S:
      return d * (0.5f + Bits(b + 72, index / 16 * 4, 4)) / 4 *
             GridValue<codebooks::IQ2_S>(b[eight] + 256 * Bits(b + 64, 2 * eight, 2), index % 8,
                                         Bits(b + 32, index, 1));
    case SLUICE_IQ3_XXS: {
      const uint8_t* own = b + 64 + 4 * group;
      return d * (0.5f + Bits(own, 28, 4)) / 2 *
             GridValue<codebooks::IQ3_XXS>(b[four], index % 4,
                                           SignOfEight(own, eight % 4 * 7, index % 8));
    }
    default:
      return d * (1 + 2 * Bits(b + 104, 4 * group, 4)) *
             GridValue<codebooks::IQ3_S>(b[four] + 256 * Bits(b + 64, four, 1), index % 4,
                                         Bits(b + 72, index, 1));
  }
}

}  // namespace

const BlockFormat* FindBlockFormat(sluice_dtype dtype) {
  for (const BlockFormat& format : kBlockFormats) {
    if (format.dtype == dtype) return &format;
  }
  return nullptr;
}

float DecodeInBlock(sluice_dtype dtype, const uint8_t* block, int index) {
  const int group = index / 32, run = index / 16, i = index % 32;
  switch (dtype) {
    case SLUICE_Q8_0:
      return Half(block) * static_cast<int8_t>(block[2 + i]);
    case SLUICE_Q4_0:
      return Half(block) * (Nibble(block + 2, i) - 8);
    case SLUICE_Q4_1:
      return Half(block) * Nibble(block + 4, i) + Half(block + 2);
    case SLUICE_Q5_0:
      return Half(block) * (Nibble(block + 6, i) + 16 * Bits(block + 2, i, 1) - 16);
    case SLUICE_Q5_1:
      return Half(block) * (Nibble(block + 8, i) + 16 * Bits(block + 4, i, 1)) + Half(block + 2);
    case SLUICE_Q2_K:
      return Half(block + 80) * (block[run] % 16) * BitPair(block + 16, index) -
             Half(block + 82) * (block[run] >> 4);
    case SLUICE_Q3_K: {
      const int scale = Field(block + 96, run % 8, run / 8 * 4, 4) +
                        16 * Field(block + 104, run % 4, run / 4 * 2, 2);
      return Half(block + 108) * (scale - 32) *
             (BitPair(block + 32, index) + 4 * Field(block, i, group, 1) - 4);
    }
    case SLUICE_Q4_K:
    case SLUICE_Q5_K: {
      const bool five = dtype == SLUICE_Q5_K;
      const int value = Field(block + (five ? 48 : 16), group / 2 * 32 + i, group % 2 * 4, 4) +
                        (five ? 16 * Field(block + 16, i, group, 1) : 0);
      return Half(block) * SixBits(block, group, 0) * value -
             Half(block + 2) * SixBits(block, group, 1);
    }
    case SLUICE_Q6_K: {
      const int low = Field(block, group / 4 * 64 + index % 64, group / 2 % 2 * 4, 4);
      return Half(block + 208) * static_cast<int8_t>(block[192 + run]) *
             (low + 16 * BitPair(block + 128, index) - 32);
    }
    case SLUICE_IQ4_NL:
      return Half(block) * codebooks::IQ4::kLevels[Nibble(block + 2, i)];
    case SLUICE_IQ4_XS:
      return Half(block) *
             (Bits(block + 4, 4 * group, 4) + 16 * Bits(block + 2, 2 * group, 2) - 32) *
             codebooks::IQ4::kLevels[Nibble(block + 8 + 16 * group, i)];
    case SLUICE_MXFP4:
      return std::ldexp(1.0f, block[0] - 128) * codebooks::MXFP4::kLevels[Nibble(block + 1, i)];
    case SLUICE_NVFP4: {
      const float scale = block[run] == 0x7F   ? 0
                          : block[run] == 0xFF ? 480
                                               : Decode(SLUICE_F8_E4M3, block[run] % 128);
      return scale / 2 *
             codebooks::MXFP4::kLevels[Field(block + 4 + 8 * run, i % 8, i / 8 % 2 * 4, 4)];
    }
    case SLUICE_Q1_0:
      return Half(block) * (2 * Bits(block + 2, index, 1) - 1);
    case SLUICE_Q2_0:
      return Half(block) * (Bits(block + 2, 2 * index, 2) - 1);
    case SLUICE_TQ2_0:
      return Half(block + 64) * (BitPair(block, index) - 1);
    case SLUICE_TQ1_0:
      return Half(block + 52) * ((index < 160   ? Trit(block[i], group)
                                  : index < 240 ? Trit(block[32 + i % 16], run - 10)
                                                : Trit(block[48 + i % 4], (index - 240) / 4)) -
                                 1);
    case SLUICE_IQ1_S: {
      const uint8_t* own = block + 34 + 2 * group;
      return Iq1Value(Half(block), Bits(own, 12, 3),
                      block[2 + index / 8] + 256 * Bits(own, i / 8 * 3, 3), i % 8,
                      Bits(own, 15, 1));
    }
    case SLUICE_IQ1_M: {
      uint32_t d = 0;
      for (int part = 0; part < 4; ++part) d |= Bits(block + 48, 16 * part + 12, 4) << 4 * part;
      const int eight = index / 8;
      return Iq1Value(Decode(SLUICE_F16, d), Bits(block + 48, run / 4 * 16 + run % 4 * 3, 3),
                      block[eight] + 256 * Bits(block + 32, 4 * eight, 3), i % 8,
                      Bits(block + 32, 4 * eight + 3, 1));
    }
    default:
      return DecodeOnGrid(dtype, Half(block), block + 2, index);
  }
}

void SetScales(const BlockFormat& format, uint8_t* block, float scale, float min) {
  if (format.dtype == SLUICE_MXFP4) {
    block[0] = static_cast<uint8_t>(std::clamp(std::ilogb(scale), -128, 127) + 128);
    return;
  }
  if (format.dtype == SLUICE_NVFP4) {
    for (int run = 0; run < 4; ++run) {
      const float own = std::clamp(std::abs(scale) * (1.7f + 0.2f * run), 0x1p-9f, 448.0f);
      block[run] = static_cast<uint8_t>(Encode(SLUICE_F8_E4M3, own));
    }
    return;
  }
  if (format.dtype == SLUICE_IQ1_M) {
    for (int part = 0; part < 4; ++part) {
      uint8_t& byte = block[format.scale_at + 2 * part + 1];
      byte = static_cast<uint8_t>(byte % 16 | Encode(SLUICE_F16, scale) >> 4 * part << 4);
    }
    return;
  }
  const uint32_t halves = Encode(SLUICE_F16, scale) | Encode(SLUICE_F16, min) << 16;
  std::memcpy(block + format.scale_at, &halves, format.centre != 0 ? 4 : 2);
}

void FillBlock(Random& random, const BlockFormat& format, uint8_t* block, float deviation) {
  for (int i = 0; i < format.bytes; i += 2) {
    const uint64_t bits = random.Bits();
    std::memcpy(block + i, &bits, std::min(2, format.bytes - i));
  }
  const float sign = random.Below(2) == 0 ? 1 : -1;
  const float scale = sign * deviation / format.spread * (1 + random.Gaussian() / 4);
  SetScales(format, block, scale, scale * format.centre);
}

}  // namespace sluice::test
