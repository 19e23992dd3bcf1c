// Where each of GGUF's block formats keeps its bits, written once for all backends.
//
// A weight is scale * (code - kZeroPoint) - min. The code is a small unsigned integer, and the
// scale and min are shared by a run of kRun consecutive inputs. A format F gives:
//
//   kDtype                   which fixes the values and bytes in a block: see backend/dtype.h
//   kHalves, kHalvesAt       how many f16 fields a block has, and the byte at which they start
//   kWordsAt                 the byte at which the rest starts, which is read as 32-bit words
//   kRun                     inputs in a run
//   kBits, kZeroPoint        a code is below 2^kBits; with a min, kZeroPoint is 0
//   kHasMin
//   Quad(block, run, quad)   the codes of inputs 4 * quad to 4 * quad + 3 of a run, a byte each
//   Scale(block, run)
//   Min(block, run)          only with kHasMin
//
// `block.Word(i)` and `block.Half(i)` read the fields. Each SIMD lane or CUDA thread decodes a
// block of its own, so this is scalar code on whichever types the backend chooses.
//
// These files have no include guards. A backend includes this one in a namespace where it has:
//
//   SLUICE_DECODER                 the attributes of an inlined function
//   Words, Floats                  lanes of uint32_t and of float
//   Or(a, b), Mul(a, b)            of two Words, and of two Floats
//   Flipped(words, mask)           words ^ mask
//   Moved(words, from, to, mask)   words, shifted so that bit `from` lands on bit `to`, and masked
//   Spread(words, from, to)        bits `from` to `from` + 3, one in bit `to` of each byte;
//                                  `from` is a multiple of 4
//   SignedByte(words, i)           byte i, from -128 to 127, as a float

// The low (0) or high (1) nibble of each byte.
SLUICE_DECODER Words Nibbles(Words words, size_t which) {
  return Moved(words, 4 * which, 0, 0x0F0F0F0F);
}

#include "backend/blocks/q4_0.h"
#include "backend/blocks/q4_k.h"
#include "backend/blocks/q5_0.h"
#include "backend/blocks/q5_k.h"
#include "backend/blocks/q6_k.h"
#include "backend/blocks/q8_0.h"
