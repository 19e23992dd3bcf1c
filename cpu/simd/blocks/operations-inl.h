// The operations that backend/blocks/decoding.h asks for, on vectors in which each lane has a block
// of its own.

#if defined(SLUICE_CPU_SIMD_BLOCKS_OPERATIONS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BLOCKS_OPERATIONS_INL_H_
#undef SLUICE_CPU_SIMD_BLOCKS_OPERATIONS_INL_H_
#else
#define SLUICE_CPU_SIMD_BLOCKS_OPERATIONS_INL_H_
#endif

#include <hwy/highway.h>

#include <array>
#include <cstdint>
#include <iterator>

#include "cpu/simd/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

using DWords = hn::RebindToUnsigned<DF>;
using Words = hn::Vec<DWords>;
using DBytes = hn::Repartition<uint8_t, DF>;

HWY_INLINE Words Splat(uint32_t word) { return hn::Set(DWords(), word); }

HWY_INLINE Words Moved(Words words, size_t from, size_t to, uint32_t mask) {
  if (!__builtin_constant_p(from >= to)) {  // two shifts are cheaper than a branch
    words = hn::ShiftRightSame(words, static_cast<int>(from));
    from = 0;
  }
  const Words shifted = from >= to ? hn::ShiftRightSame(words, static_cast<int>(from - to))
                                   : hn::ShiftLeftSame(words, static_cast<int>(to - from));
  return hn::And(shifted, Splat(mask));
}

HWY_INLINE VF Affine(Words words, float a, float b) {
  const VF value = hn::ConvertTo(DF(), hn::BitCast(DBits(), words));
  return a == 1 && b == 0 ? value : hn::MulAdd(value, hn::Set(DF(), a), hn::Set(DF(), b));
}

// The second term is greater only for 0 and 1, which give subnormals.
HWY_INLINE VF HalfPowerOfTwo(Words words) {
  const VBits e = hn::BitCast(DBits(), words);
  const VBits one = hn::Set(DBits(), 1);
  return FromBits(hn::Max(hn::ShiftLeft<23>(hn::Sub(e, one)), hn::ShiftLeft<21>(hn::Add(e, one))));
}

HWY_INLINE VF SignedByte(Words words, size_t index) {
  const auto top = hn::ShiftLeftSame(words, static_cast<int>(24 - 8 * index));
  return hn::ConvertTo(DF(), hn::ShiftRight<24>(hn::BitCast(DBits(), top)));
}

// Every byte gets a copy of the byte that has the four bits, and tests its own bit.
HWY_INLINE Words Spread(Words words, size_t from, size_t to) {
  const DBytes d;
  const uint32_t byte = 0x01010101u * static_cast<uint32_t>(from / 8);
  const auto source = hn::Dup128VecFromValues(DWords(), byte, byte + 0x04040404, byte + 0x08080808,
                                              byte + 0x0C0C0C0C);
  const auto copies = hn::TableLookupBytes(hn::BitCast(d, words), hn::BitCast(d, source));
  const auto own = hn::BitCast(d, Splat(0x08040201u << from % 8));
  const auto one = hn::Set(d, static_cast<uint8_t>(1 << to));
  return hn::BitCast(DWords(), hn::IfThenElseZero(hn::TestBit(copies, own), one));
}

// Entries `first` to `first` + 3 of a table of bytes.
template <class Table, size_t kFirst>
inline constexpr uint32_t kFourEntries =
    uint32_t{Table::At(kFirst)} | uint32_t{Table::At(kFirst + 1)} << 8 |
    uint32_t{Table::At(kFirst + 2)} << 16 | uint32_t{Table::At(kFirst + 3)} << 24;

template <class Table>
HWY_INLINE Words LookUpBytes(Words words) {
  const Words table =
      hn::Dup128VecFromValues(DWords(), kFourEntries<Table, 0>, kFourEntries<Table, 4>,
                              kFourEntries<Table, 8>, kFourEntries<Table, 12>);
  return hn::TableLookupBytes(table, words);
}

template <class Table>
HWY_INLINE Words LookUpNibbles(Words words, size_t which) {
  return LookUpBytes<Table>(Moved(words, 4 * which, 0, 0x0F0F0F0F));
}

// GridQuad gives nibble `quad` of each byte of the entry whose index is half `which` of `pair`.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3

// AVX-512 looks up 32 halves among 64 in one instruction. A tree of those is faster than gathers
// for every grid, once an entry's upper two bytes are folded into the spare bits of its lower two.
template <class Book>
struct FoldedGrid {
  using DHalves = hn::Repartition<uint16_t, DF>;
  static constexpr size_t kSize = std::size(Book::kGrid);
  static constexpr size_t kLevelBits = 16 / Book::kWeightsPerEntry;

  alignas(kCacheLine) static constexpr std::array<uint16_t, kSize> kEntries = [] {
    std::array<uint16_t, kSize> entries{};
    for (size_t i = 0; i < kSize; ++i) {
      entries[i] = static_cast<uint16_t>(Book::kGrid[i] | Book::kGrid[i] >> (16 - kLevelBits));
    }
    return entries;
  }();

  // Among kCount entries from kFirst on.
  template <size_t kFirst = 0, size_t kCount = kSize>
  static HWY_INLINE hn::Vec<DHalves> LookUp(hn::Vec<DHalves> indices) {
    const DHalves d;
    if constexpr (kCount == 64) {
      return hn::TwoTablesLookupLanes(d, hn::Load(d, &kEntries[kFirst]),
                                      hn::Load(d, &kEntries[kFirst + 32]),
                                      hn::IndicesFromVec(d, hn::And(indices, hn::Set(d, 63))));
    } else {
      return hn::IfThenElse(hn::TestBit(indices, hn::Set(d, kCount / 2)),
                            LookUp<kFirst + kCount / 2, kCount / 2>(indices),
                            LookUp<kFirst, kCount / 2>(indices));
    }
  }
};

// Several quads make the same lookup, and compilers merge those.
template <class Book>
HWY_INLINE Words GridQuad(Words pair, size_t which, size_t quad) {
  using Grid = FoldedGrid<Book>;
  constexpr uint32_t kMask = ((1 << Grid::kLevelBits) - 1) * 0x0101;
  const Words entries =
      hn::BitCast(DWords(), Grid::LookUp(hn::BitCast(typename Grid::DHalves(), pair)));
  const size_t from = 16 * which + 4 * quad;
  return hn::Or(Moved(entries, from, 0, kMask),
                Moved(entries, from + Grid::kLevelBits, 16, kMask << 16));
}

#else

// Each lane gets the entry whose index is half `which` of its `pair`.
HWY_INLINE Words LookUpWords(const uint32_t* table, Words pair, size_t which) {
  const DWords d;
#if HWY_TARGET == HWY_AVX2
  // Broadcasts and blends. A gather is microcoded on AMD's cores and on many of Intel's, and GCC
  // would repeat it for the two quads of an entry.
  const auto pairs = hn::BitCast(hn::Full256<uint64_t>(), pair);
  const auto two = [&](uint64_t lanes) HWY_ATTR {
    const Words even = Splat(table[lanes >> 16 * which & 0xFFFF]);
    const Words odd = Splat(table[lanes >> (32 + 16 * which) & 0xFFFF]);
    return hn::BitCast(hn::Full256<uint64_t>(), hn::OddEven(odd, even));
  };
  const auto four = [&](hn::Vec128<uint64_t> half) HWY_ATTR {
    return hn::BitCast(d, hn::OddEven(two(hn::ExtractLane(half, 1)), two(hn::GetLane(half))));
  };
  const hn::Full128<uint64_t> half;
  return hn::ConcatUpperLower(d, four(hn::UpperHalf(half, pairs)), four(hn::LowerHalf(pairs)));
#else
  return hn::GatherIndex(d, table, hn::BitCast(DBits(), Moved(pair, 16 * which, 0, 0xFFFF)));
#endif
}

template <class Book>
HWY_INLINE Words GridQuad(Words pair, size_t which, size_t quad) {
  const Words entry = LookUpWords(Book::kGrid, pair, which);
  return Book::kWeightsPerEntry == 4 ? entry : Moved(entry, 4 * quad, 0, 0x0F0F0F0F);
}

#endif

template <class Grid, class Block>
HWY_INLINE Words GridCodes(const Block& /*block*/, Words pair, size_t which, size_t quad,
                           Words signs, size_t first_sign) {
  const Words levels = GridQuad<typename Grid::Codebook>(pair, which, quad);
  return LookUpBytes<Grid>(hn::Or(levels, Spread(signs, first_sign, 3)));
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_OPERATIONS_INL_H_
