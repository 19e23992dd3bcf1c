// The block formats, for code that decodes one block at a time: a CUDA thread, or sluice_convert.
#ifndef SLUICE_BACKEND_SCALAR_BLOCKS_H_
#define SLUICE_BACKEND_SCALAR_BLOCKS_H_

#include <cstddef>
#include <cstdint>

#include "backend/dtype.h"
#include "backend/failure.h"
#include "backend/portable.h"

namespace sluice::scalar {

// The operations that blocks/all.h asks for.
using Words = uint32_t;
using Floats = float;
SLUICE_PORTABLE Words Or(Words a, Words b) { return a | b; }
SLUICE_PORTABLE Floats Mul(Floats a, Floats b) { return a * b; }
SLUICE_PORTABLE Words Flipped(Words words, uint32_t mask) { return words ^ mask; }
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

#define SLUICE_DECODER SLUICE_PORTABLE
#include "backend/blocks/all.h"
#undef SLUICE_DECODER

// Calls visit(F()) with the format of that dtype.
template <class Visit>
void WithFormat(sluice_dtype dtype, const Visit& visit) {
  switch (dtype) {
#define SLUICE_CASE(name, values, bytes) \
  case SLUICE_##name:                    \
    return visit(name());
    SLUICE_BLOCK_FORMATS(SLUICE_CASE)
#undef SLUICE_CASE
    default:
      Fail(SLUICE_UNSUPPORTED, "dtype %d is not a block format", dtype);
  }
}

}  // namespace sluice::scalar

#endif  // SLUICE_BACKEND_SCALAR_BLOCKS_H_
