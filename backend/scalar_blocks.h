// The block formats, for code that decodes one block at a time: a CUDA thread, or sluice_convert.
#ifndef SLUICE_BACKEND_SCALAR_BLOCKS_H_
#define SLUICE_BACKEND_SCALAR_BLOCKS_H_

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "backend/blocks/codebooks.h"
#include "backend/blocks/fields.h"
#include "backend/dtype.h"
#include "backend/failure.h"
#include "backend/portable.h"

namespace sluice::scalar {

// The operations that blocks/decoding.h asks for.
using Words = uint32_t;
using Floats = float;
SLUICE_PORTABLE Words Splat(uint32_t word) { return word; }
SLUICE_PORTABLE Words Xor(Words a, Words b) { return a ^ b; }
SLUICE_PORTABLE Words Or(Words a, Words b) { return a | b; }
SLUICE_PORTABLE Floats Mul(Floats a, Floats b) { return a * b; }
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
SLUICE_PORTABLE Floats SignedByte(Words words, size_t index) {
  return static_cast<int8_t>(words >> 8 * index);
}
template <class Table>
SLUICE_PORTABLE Words LookUpBytes(Words words) {
  Words found = 0;
  for (int at = 0; at < 32; at += 8) found |= Words{Table::At(words >> at & 0xF)} << at;
  return found;
}
template <class Book>
SLUICE_PORTABLE Words GridQuad(Words pair, size_t which, size_t quad) {
  return Moved(Book::kGrid[Moved(pair, 16 * which, 0, 0xFFFF)], 4 * quad, 0, 0x0F0F0F0F);
}

#define SLUICE_DECODER SLUICE_PORTABLE
#include "backend/blocks/all.h"
#undef SLUICE_DECODER

#define SLUICE_VISIT(name, values, bytes) \
  if (dtype == SLUICE_##name) return visit(name());

// Calls visit(F()) with the format of that dtype.
template <class Visit>
void WithFormat(sluice_dtype dtype, const Visit& visit) {
  SLUICE_BLOCK_FORMATS(SLUICE_VISIT)
  Fail(SLUICE_UNSUPPORTED, "dtype %d is not a block format", dtype);
}

// The same, among those that CUDA has.
template <class Visit>
void WithGpuFormat(sluice_dtype dtype, const Visit& visit) {
  SLUICE_GPU_BLOCK_FORMATS(SLUICE_VISIT)
  Fail(SLUICE_UNSUPPORTED, "dtype %d is not a block format that CUDA has", dtype);
}

#undef SLUICE_VISIT

}  // namespace sluice::scalar

#endif  // SLUICE_BACKEND_SCALAR_BLOCKS_H_
