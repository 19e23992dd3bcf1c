// The block formats, a block at a time, for sluice_convert.
#ifndef SLUICE_CPU_SCALAR_FORMATS_H_
#define SLUICE_CPU_SCALAR_FORMATS_H_

#include <hwy/base.h>

#include "backend/failure.h"
#include "backend/scalar_operations.h"

namespace sluice::scalar::host {

inline Floats FromHalf(Words words) {
  return hwy::F32FromF16(hwy::BitCastScalar<hwy::float16_t>(static_cast<uint16_t>(words)));
}

template <class Table>
Words LookUpNibbles(Words words, size_t which) {
  Words found = 0;
  for (int at = 0; at < 32; at += 8)
    found |= Words{Table::At(words >> (at + 4 * which) & 0xF)} << at;
  return found;
}

template <class Grid, class Block>
Words GridCodes(const Block& /*block*/, Words index, size_t quad, Words signs, size_t first_sign) {
  static constexpr auto kCodes = PositiveCodes<Grid>::Make();
  return kCodes.Signed(index, quad, signs, first_sign);
}

#define SLUICE_DECODER inline
#include "backend/blocks/all.h"
#undef SLUICE_DECODER
#include "backend/blocks/with_format.h"

}  // namespace sluice::scalar::host

#endif  // SLUICE_CPU_SCALAR_FORMATS_H_
