#include "tests/support/blocks.h"

#include <cstring>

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

}  // namespace

const BlockFormat* FindBlockFormat(sluice_dtype dtype) {
  for (const BlockFormat& format : kBlockFormats) {
    if (format.dtype == dtype) return &format;
  }
  return nullptr;
}

float DecodeInBlock(sluice_dtype dtype, const uint8_t* block, int index) {
  const int group = index / 32;
  const int i = index % 32;
  if (dtype == SLUICE_Q8_0) return Half(block) * static_cast<int8_t>(block[2 + i]);
  if (dtype == SLUICE_Q4_0) return Half(block) * (Field(block + 2, i % 16, i / 16 * 4, 4) - 8);
  if (dtype == SLUICE_Q5_0) {
    const int fifth = Field(block + 2, i / 8, i % 8, 1);
    return Half(block) * (Field(block + 6, i % 16, i / 16 * 4, 4) + 16 * fifth - 16);
  }
  if (dtype == SLUICE_Q6_K) {
    const int low = Field(block, group / 4 * 64 + index % 64, group / 2 % 2 * 4, 4);
    const int high = Field(block + 128, group / 4 * 32 + i, group % 4 * 2, 2);
    return Half(block + 208) * static_cast<int8_t>(block[192 + index / 16]) *
           (low + 16 * high - 32);
  }
  const bool five = dtype == SLUICE_Q5_K;
  const int value = Field(block + (five ? 48 : 16), group / 2 * 32 + i, group % 2 * 4, 4) +
                    (five ? 16 * Field(block + 16, i, group, 1) : 0);
  return Half(block) * SixBits(block, group, 0) * value -
         Half(block + 2) * SixBits(block, group, 1);
}

void SetScales(const BlockFormat& format, uint8_t* block, float scale, float min) {
  const uint32_t halves = Encode(SLUICE_F16, scale) | Encode(SLUICE_F16, min) << 16;
  std::memcpy(block + format.scale_at, &halves, format.has_min ? 4 : 2);
}

void FillBlock(Random& random, const BlockFormat& format, uint8_t* block, float deviation) {
  for (int i = 0; i < format.bytes; i += 2) {
    const uint64_t bits = random.Bits();
    std::memcpy(block + i, &bits, 2);
  }
  const float sign = random.Below(2) == 0 ? 1 : -1;
  const float scale = sign * deviation / format.spread * (1 + random.Gaussian() / 4);
  SetScales(format, block, scale, scale * (format.dtype == SLUICE_Q5_K ? 15.5f : 7.5f));
}

}  // namespace sluice::test
