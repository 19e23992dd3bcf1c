// The formats of backend/blocks/, on vectors whose lanes are consecutive words of one block. Quad
// then gives the codes of consecutive values. This works for the formats of a cache, whose blocks
// have one scale and perhaps a min, and decode any four consecutive words alike.

#if defined(SLUICE_CPU_SIMD_ATTENTION_CODES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_ATTENTION_CODES_INL_H_
#undef SLUICE_CPU_SIMD_ATTENTION_CODES_INL_H_
#else
#define SLUICE_CPU_SIMD_ATTENTION_CODES_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>

#include "backend/blocks/codebooks.h"
#include "backend/blocks/fields.h"
#include "backend/dtype.h"
#include "cpu/simd/blocks/operations-inl.h"
#include "cpu/simd/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// A format's codes, less its zero point, as the bytes of tag `d`.
template <class F, class D, class W>
HWY_INLINE hn::Vec<D> Centered(D d, W codes) {
  if constexpr (F::kZeroPoint == 128) {
    // This undoes the flip in Q8_0's Quad, and compilers drop both.
    return hn::BitCast(d, hn::Xor(codes, hn::Set(hn::DFromV<W>(), 0x80808080u)));
  } else {
    return hn::Sub(hn::BitCast(d, codes), hn::Set(d, int8_t{F::kZeroPoint}));
  }
}

namespace along_block {

// The operations that backend/blocks/decoding.h asks for.
using Floats = VF;
using hn::Neg, hn::Or, hn::Xor;
template <class W>
HWY_INLINE W Moved(W words, size_t from, size_t to, uint32_t mask) {
  const W shifted = from >= to ? hn::ShiftRightSame(words, static_cast<int>(from - to))
                               : hn::ShiftLeftSame(words, static_cast<int>(to - from));
  return hn::And(shifted, hn::Set(hn::DFromV<W>(), mask));
}

// Every lane of `words` is the same. Byte i of the result is for bit from + i.
template <class W>
HWY_INLINE W Spread(W words, size_t from, size_t to) {
  const hn::Repartition<uint8_t, hn::DFromV<W>> d;
  const auto bits = hn::BitCast(d, hn::ShiftRightSame(words, static_cast<int>(from)));
  // Byte i's index is i / 8. Compilers fold this form, but not a shift of bytes.
  const hn::DFromV<W> dw;
  const W indices = hn::Mul(hn::ShiftRight<1>(hn::Iota(dw, 0)), hn::Set(dw, 0x01010101u));
  const auto copies = hn::TableLookupBytes(bits, hn::BitCast(d, indices));
  const auto own =
      hn::Dup128VecFromValues(d, 1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128);
  return hn::BitCast(
      dw, hn::IfThenElseZero(hn::TestBit(copies, own), hn::Set(d, static_cast<uint8_t>(1 << to))));
}

template <class Table, class W>
HWY_INLINE W LookUpNibbles(W words, size_t which) {
  // A table has 16 bytes, however few are looked up.
  const hn::CappedTag<uint32_t, HWY_MAX(4, hn::MaxLanes(hn::DFromV<W>()))> d;
  return hn::TableLookupBytes(Entries<Table>(d), Moved(words, 4 * which, 0, 0x0F0F0F0F));
}

#define SLUICE_DECODER HWY_INLINE
// As many codes as an f32 vector has lanes.
namespace for_floats {
using DCodes = hn::Rebind<int8_t, DF>;
using Words = hn::Vec<hn::Repartition<uint32_t, DCodes>>;
HWY_INLINE Words Splat(uint32_t word) { return hn::Set(hn::DFromV<Words>(), word); }
#include "backend/blocks/caches.h"
}  // namespace for_floats

// A whole block, if a vector holds that many bytes.
namespace for_bytes {
using DCodes = hn::CappedTag<int8_t, HWY_ARCH_X86 ? 32 : 16>;
using Words = hn::Vec<hn::Repartition<uint32_t, DCodes>>;
HWY_INLINE Words Splat(uint32_t word) { return hn::Set(hn::DFromV<Words>(), word); }
#include "backend/blocks/caches.h"  // NOLINT(readability-duplicate-include)
}  // namespace for_bytes
#undef SLUICE_DECODER

// One block of format F, which is read as bytes of tag D.
template <class F, class D>
class Block {
  using DWords = hn::Repartition<uint32_t, D>;
  static constexpr size_t kBytes = BlockOf(F::kDtype).bytes;
  static_assert(BlockOf(F::kDtype).values == F::kRun);

 public:
  using Format = F;

  HWY_INLINE Block(const std::byte* vector, size_t index)
      : bytes_(reinterpret_cast<const int8_t*>(vector) + index * kBytes) {}

  // Less the zero point, from value `first` on, a multiple of D's lanes.
  HWY_INLINE hn::Vec<D> Codes(size_t first) const {
    return Centered<F>(D(), F::Quad(*this, 0, first / 4));
  }

  HWY_INLINE hn::Vec<DWords> Unsigned(size_t at, uint32_t word) const {
    const int8_t* from = bytes_ + at;
    if (at < kOffsetOf<F, typename F::Codes>) {  // the fifth bits
      std::memcpy(&word, from, sizeof(word));
      return hn::Set(DWords(), word);
    }
    if constexpr (hn::MaxLanes(D()) > F::Codes::kBytes) {
      // Past the 16 bytes come the same again, with their high nibbles in the low ones' place.
      const auto shifts = hn::And(hn::Iota(DWords(), 0), hn::Set(DWords(), 4));
      return hn::Shr(hn::BitCast(DWords(), hn::LoadDup128(D(), from)), shifts);
    } else {
      return hn::BitCast(DWords(), hn::LoadU(D(), from));
    }
  }

  // In every lane.
  HWY_INLINE Floats Half(size_t at) const {
    uint16_t bits;
    std::memcpy(&bits, bytes_ + at, sizeof(bits));
    return F16::FromHalves(DF(), hn::Set(hn::Rebind<uint16_t, DF>(), bits));
  }

 private:
  const int8_t* bytes_;
};

}  // namespace along_block

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_ATTENTION_CODES_INL_H_
