// The operations that backend/blocks/decoding.h asks for, on vectors in which each lane has a block
// of its own.

#if defined(SLUICE_CPU_SIMD_BLOCKS_OPERATIONS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BLOCKS_OPERATIONS_INL_H_
#undef SLUICE_CPU_SIMD_BLOCKS_OPERATIONS_INL_H_
#else
#define SLUICE_CPU_SIMD_BLOCKS_OPERATIONS_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "cpu/simd/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

using DWords = hn::RebindToUnsigned<DF>;
using Words = hn::Vec<DWords>;
using DBytes = hn::Repartition<uint8_t, DF>;

HWY_INLINE Words Splat(uint32_t word) { return hn::Set(DWords(), word); }

HWY_INLINE Words Moved(Words words, size_t from, size_t to, uint32_t mask) {
  const Words shifted = from >= to ? hn::ShiftRightSame(words, static_cast<int>(from - to))
                                   : hn::ShiftLeftSame(words, static_cast<int>(to - from));
  return hn::And(shifted, Splat(mask));
}

// The 32 bits from bit `shift` of `low` on, which go on in `high`.
HWY_INLINE Words Funnel(Words low, Words high, int shift) {
  if (shift == 16) {
    const hn::Repartition<uint16_t, DF> d;
    return hn::BitCast(DWords(),
                       hn::Reverse2(d, hn::OddEven(hn::BitCast(d, low), hn::BitCast(d, high))));
  }
  return hn::Or(hn::ShiftRightSame(low, shift), hn::ShiftLeftSame(high, 32 - shift));
}

HWY_INLINE VF Times(VF a, float b) { return hn::Mul(a, hn::Set(DF(), b)); }

HWY_INLINE VF FromHalf(Words words) {
  return F16::FromHalves(DF(), hn::TruncateTo(hn::Rebind<uint16_t, DF>(), words));
}

HWY_INLINE Words ZeroIf(Words words, uint32_t word) {
  return hn::IfThenZeroElse(hn::Eq(words, Splat(word)), words);
}

// Each byte is multiplied at the top of a 16-bit lane, which drops the carry. GCC would multiply by
// a constant with several shifts.
HWY_INLINE Words FirstTrits(Words words, uint32_t factor) {
  const hn::Repartition<uint16_t, DF> d;
  const auto trits = [&](Words bytes, uint32_t by) SLUICE_LAMBDA {
    return hn::MulHigh(
        hn::Mul(hn::BitCast(d, bytes), Opaque(hn::Set(d, static_cast<uint16_t>(by)))),
        hn::Set(d, 3));
  };
  const auto odd = trits(hn::And(words, Splat(0xFF00FF00)), factor);
  return hn::BitCast(DWords(), hn::Or(trits(words, factor << 8), hn::ShiftLeft<8>(odd)));
}

// Byte `index` of each lane, in those of its bytes that are 0xFF in `where`. The others are 0.
HWY_INLINE Words RepeatByte(Words words, size_t index, uint32_t where = ~0u) {
  const uint32_t byte = 0x01010101u * static_cast<uint32_t>(index) | (~where & 0x80808080);
  const Words from = hn::Dup128VecFromValues(DWords(), byte, byte + 0x04040404, byte + 0x08080808,
                                             byte + 0x0C0C0C0C);
  return where == ~0u ? hn::TableLookupBytes(words, from) : hn::TableLookupBytesOr0(words, from);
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

HWY_INLINE VF UnsignedByte(Words words, size_t index) {
  const bool shuffles = HWY_TARGET != HWY_SSE2 && (index == 1 || index == 2);
  return Affine(shuffles ? RepeatByte(words, index, 0xFF) : Moved(words, 8 * index, 0, 0xFF), 1, 0);
}

// That byte as an int16, in both halves of each lane.
template <bool kSigned>
HWY_INLINE Words ByteInHalves(Words words, size_t index) {
  if constexpr (!kSigned) return RepeatByte(words, index, 0x00FF00FF);
  const hn::Repartition<int16_t, DF> d;
  return hn::BitCast(DWords(), hn::ShiftRight<8>(hn::BitCast(d, RepeatByte(words, index))));
}

// Entries `first` to `first` + 3 of a table of bytes.
template <class Table, size_t kFirst>
inline constexpr uint32_t kFourEntries =
    uint32_t{Table::At(kFirst)} | uint32_t{Table::At(kFirst + 1)} << 8 |
    uint32_t{Table::At(kFirst + 2)} << 16 | uint32_t{Table::At(kFirst + 3)} << 24;

// Its 16 entries, in every 128 bits.
template <class Table, class D = DWords>
HWY_INLINE hn::Vec<D> Entries(D d = D()) {
  return hn::Dup128VecFromValues(d, kFourEntries<Table, 0>, kFourEntries<Table, 4>,
                                 kFourEntries<Table, 8>, kFourEntries<Table, 12>);
}

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL

// Byte i of each lane gets that lane's eight bits from bit first + i * step on, which wrap around
// within a pair of lanes.
HWY_INLINE Words SelectBits(Words words, size_t first, size_t step) {
  const hn::Repartition<uint64_t, DF> d;
  const uint64_t even = ((first + 64) * 0x01010101 + step * 0x03020100) & 0x3F3F3F3F;
  const auto from = hn::BitCast(DBytes(), hn::Set(d, even | (even ^ 0x20202020) << 32));
  return hn::BitCast(DWords(), hn::MultiRotateRight(hn::BitCast(d, words), from));
}

// Table::At of each byte's low nibble. vpermb reads six bits, and the table repeats.
template <class Table>
HWY_INLINE Words LookUpLowNibbles(Words words) {
  return hn::BitCast(DWords(), hn::TableLookupLanes(hn::BitCast(DBytes(), Entries<Table>()),
                                                    hn::Indices512<uint8_t>{words.raw}));
}

HWY_INLINE Words Spread(Words words, size_t from, size_t to) {
  return hn::And(SelectBits(words, from - to, 1), Splat(0x01010101u << to));
}

HWY_INLINE Words SpreadPairs(Words words, size_t index) {
  return hn::And(SelectBits(words, 8 * index, 2), Splat(0x03030303));
}

#else

template <class Table>
HWY_INLINE Words LookUpLowNibbles(Words words) {
  return hn::TableLookupBytes(Entries<Table>(), hn::And(words, Splat(0x0F0F0F0F)));
}

// Every byte gets a copy of the byte that has the four bits, and tests its own bit.
HWY_INLINE Words Spread(Words words, size_t from, size_t to) {
  const DBytes d;
  const auto copies = hn::BitCast(d, RepeatByte(words, from / 8));
  const auto own = hn::BitCast(d, Splat(0x08040201u << from % 8));
  const auto one = hn::Set(d, static_cast<uint8_t>(1 << to));
  if (to == 0) return hn::BitCast(DWords(), hn::Min(hn::And(copies, own), one));
  return hn::BitCast(DWords(), hn::IfThenElseZero(hn::TestBit(copies, own), one));
}

// Each half of a lane takes a nibble. A product then has two copies of it, six bits apart.
HWY_INLINE Words SpreadPairs(Words words, size_t index) {
  const hn::Repartition<uint16_t, DF> d;
  const auto nibbles = hn::BitCast(d, hn::And(RepeatByte(words, index), Splat(0xF0000F00)));
  const auto copies = hn::MulHigh(nibbles, hn::BitCast(d, Splat(0x41 << 8 | 0x41 << 20)));
  return hn::And(hn::BitCast(DWords(), copies), Splat(0x03030303));
}

#endif

template <class Table>
HWY_INLINE Words LookUpNibbles(Words words, size_t which) {
  return LookUpLowNibbles<Table>(which == 0 ? words : hn::ShiftRight<4>(words));
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_OPERATIONS_INL_H_
