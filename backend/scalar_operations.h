// The operations that blocks/decoding.h asks for, for code that decodes one block at a time: a CUDA
// thread, or sluice_convert. Each of those adds FromHalf and its own two lookups, and includes the
// formats.
#ifndef SLUICE_BACKEND_SCALAR_OPERATIONS_H_
#define SLUICE_BACKEND_SCALAR_OPERATIONS_H_

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iterator>

#include "backend/blocks/codebooks.h"
#include "backend/blocks/fields.h"
#include "backend/dtype.h"
#include "backend/portable.h"

namespace sluice::scalar {

using Words = uint32_t;
using Floats = float;
SLUICE_PORTABLE Words Splat(uint32_t word) { return word; }
SLUICE_PORTABLE Words Xor(Words a, Words b) { return a ^ b; }
SLUICE_PORTABLE Words Add(Words a, Words b) { return a + b; }
SLUICE_PORTABLE Words Or(Words a, Words b) { return a | b; }
SLUICE_PORTABLE Floats Mul(Floats a, Floats b) { return a * b; }
SLUICE_PORTABLE Floats Times(Floats a, float b) { return a * b; }
SLUICE_PORTABLE Floats Neg(Floats a) { return -a; }
SLUICE_PORTABLE Floats Affine(Words words, float a, float b) {
  return static_cast<float>(words) * a + b;
}
SLUICE_PORTABLE Floats HalfPowerOfTwo(Words words) {
  const uint32_t bits = words < 2 ? 0x00200000u << words : (words - 1) << 23;
  float power;
  std::memcpy(&power, &bits, sizeof(power));
  return power;
}
SLUICE_PORTABLE Words Moved(Words words, size_t from, size_t to, uint32_t mask) {
  return (from >= to ? words >> (from - to) : words << (to - from)) & mask;
}
// The product holds four copies of the four bits, seven places apart.
SLUICE_PORTABLE Words Spread(Words words, size_t from, size_t to) {
  return (words >> from & 0xF) * (0x00204081u << to) & 0x01010101u << to;
}
SLUICE_PORTABLE Words SpreadPairs(Words words, size_t index) {
  const Words nibbles = (words >> 8 * index & 0xFF) * 0x1001 & 0x000F000F;
  return nibbles * 0x41 & 0x03030303;
}
SLUICE_PORTABLE Words FirstTrits(Words words, uint32_t factor) {
  constexpr Words kEven = 0x00FF00FF;
  const Words even = (words & kEven) * factor & kEven, odd = (words >> 8 & kEven) * factor & kEven;
  return (3 * even >> 8 & kEven) | (3 * odd & ~kEven);
}
SLUICE_PORTABLE Words ZeroIf(Words words, uint32_t word) { return words == word ? 0 : words; }
SLUICE_PORTABLE Floats UnsignedByte(Words words, size_t index) {
  return static_cast<uint8_t>(words >> 8 * index);
}
SLUICE_PORTABLE Floats SignedByte(Words words, size_t index) {
  return static_cast<int8_t>(words >> 8 * index);
}

// A grid, with each level already replaced by its code for a positive weight.
template <class Grid>
struct alignas(16) PositiveCodes {
  using Book = typename Grid::Codebook;
  static constexpr size_t kEntries = std::size(Book::kGrid);
  static constexpr size_t kQuads = Book::kWeightsPerEntry / 4;

  static constexpr PositiveCodes Make() {
    PositiveCodes table{};
    for (size_t entry = 0; entry < kEntries; ++entry) {
      for (size_t i = 0; i < 4 * kQuads; ++i) {
        const uint32_t code = Grid::At(Book::kGrid[entry] >> (i % 4 * 8 + i / 4 * 4) & 0xF);
        table.quads[i / 4][entry] |= code << i % 4 * 8;
      }
    }
    return table;
  }

  // GridCodes. But in IQ1, a negative weight's code is as far below the zero point as the other is
  // above.
  SLUICE_PORTABLE Words Signed(Words index, size_t quad, Words signs, size_t first_sign) const {
    const Words positive = quads[quad][index];
    if constexpr (Grid::kWeightsPerSign > 1) {
      return positive - (signs >> (first_sign & ~(Grid::kWeightsPerSign - 1)) & 1) * 0x02020202;
    }
    const Words negative = 2 * Grid::kZeroPoint * 0x01010101u - positive;
    const Words is_negative = Spread(signs, first_sign, 0) * 0xFF;
    return (negative & is_negative) | (positive & ~is_negative);
  }

  uint32_t quads[kQuads][kEntries];  // in this order, each lookup uses all of a GPU's banks
};

}  // namespace sluice::scalar

#endif  // SLUICE_BACKEND_SCALAR_OPERATIONS_H_
