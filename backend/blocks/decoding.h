// What a block format says, and the operations with which it says it. Each format is written once,
// for all backends.
//
// A weight is scale * (code - kZeroPoint) - min. The code is an unsigned byte, and the scale and
// min are shared by a run of kRun consecutive inputs. A format F gives:
//
//   kDtype                   which fixes the values and bytes in a block: see backend/dtype.h
//   Fields                   the block's layout: see fields.h
//   kRun                     inputs in a run: 16 or 32
//   kMaxCode, kZeroPoint     with a min, kZeroPoint is 0
//   kHasMin
//   Quad(block, run, quad)   the codes of inputs 4 * quad to 4 * quad + 3 of a run, a byte each
//   Min(block, run)          only with kHasMin
//   Scale(block, run)        if a block has fewer than 256 inputs
//   SubScale(block, run)     if it has 256, whose runs are sub-blocks: what multiplies BlockScale
//   to
//                            give the run's scale. It is a small integer, as Floats; if kMaxCode is
//                            above 63, it may be a multiple of 1/8
//   SubScales(block, n)      better, in its place: those of runs 4 n to 4 n + 3, a byte each. Such
//   a
//                            format derives from ScalesInBytes
//
// Each SIMD lane or CUDA thread decodes a block of its own, so this is scalar code on whichever
// types the backend chooses. Its `block` has a type Format, and reads the element at a byte offset
// with Half(at) and Unsigned(at, T()).
//
// These files have no include guards. A backend includes them in a namespace where it has:
//
//   SLUICE_DECODER                 the attributes of an inlined function
//   Words, Floats                  lanes of uint32_t and of float
//   Splat(word)                    that word in every lane
//   Or(a, b), Xor(a, b)            of two Words
//   Moved(words, from, to, mask)   words, shifted so that bit `from` lands on bit `to`, and masked;
//                                  the mask keeps no bit that was below `from`
//   Neg(a)                         of Floats
//   Spread(words, from, to)        bits `from` to `from` + 3, one in bit `to` of each byte;
//                                  `from` is a multiple of 4
//   LookUpNibbles<Table>(words, i) Table::At of the low (i = 0) or high (1) nibble of each byte
//
// For more than caches.h, it also has:
//
//   Add(a, b)                      of two Words
//   Mul(a, b), Times(a, constant)  of Floats
//   Affine(words, a, b)            a * words + b as Floats, which must be exact
//   HalfPowerOfTwo(words)          2^(words - 128) as Floats, for words below 256
//   FromHalf(words)                the f16 in the low 16 bits, as Floats
//   SignedByte(words, i)           byte i, from -128 to 127, as Floats
//   UnsignedByte(words, i)         byte i, from 0 to 255, as Floats
//   ZeroIf(words, word)            0 where they equal that word
//   SpreadPairs(words, i)          the four bit pairs of byte i, one at the bottom of each byte
//   FirstTrits(words, factor)      3 (factor * byte % 256) / 256 of each byte
//   GridCodes<Grid>(block, index, quad, signs, from)
//                                  the codes of four weights of a grid's entry, whose signs are the
//                                  bits from `from` on. A backend may instead look four entries up
//                                  at once, from what grid.h lists

// Element `index` of a field: Floats for an f16, and else Words.
template <class Field, class Block>
SLUICE_DECODER auto Read(const Block& block, size_t index = 0) {
  using Element = typename Field::Element;
  const size_t at = kOffsetOf<typename Block::Format, Field> + index * sizeof(Element);
  if constexpr (std::is_base_of_v<F16Field, Field>) {
    return block.Half(at);
  } else {
    return block.Unsigned(at, Element());
  }
}

// Value `index` of a field of words that holds values of kBits each, from the lowest bits up.
template <class Field, size_t kBits, class Block>
SLUICE_DECODER Words ReadBits(const Block& block, size_t index) {
  return Moved(Read<Field>(block, index * kBits / 32), index * kBits % 32, 0, (1 << kBits) - 1);
}

// The low (0) or high (1) nibble of each byte.
SLUICE_DECODER Words Nibbles(Words words, size_t which) {
  return Moved(words, 4 * which, 0, 0x0F0F0F0F);
}

template <bool kSigned>
struct ScalesInBytes {
  static constexpr bool kSignedScales = kSigned;

  template <class Block>
  static SLUICE_DECODER Floats SubScale(const Block& block, size_t run) {
    const auto four = Block::Format::SubScales(block, run / 4);
    return kSigned ? SignedByte(four, run % 4) : UnsignedByte(four, run % 4);
  }
};

template <class F>
inline constexpr bool kHasSubBlocks = BlockOf(F::kDtype).values == 256;

// What all sub-blocks share: the field D, unless the format overloads this.
template <class F, class Block>
SLUICE_DECODER Floats BlockScale(F /*format*/, const Block& block) {
  return Read<typename F::D>(block);
}

// The scale of a run, in any format.
template <class Block>
SLUICE_DECODER Floats ScaleOf(const Block& block, size_t run) {
  using F = typename Block::Format;
  if constexpr (kHasSubBlocks<F>) {
    return Mul(BlockScale(F(), block), F::SubScale(block, run));
  } else {
    return F::Scale(block, run);
  }
}
