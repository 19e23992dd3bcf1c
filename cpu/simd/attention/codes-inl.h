// The formats of backend/blocks/, on vectors whose lanes are consecutive words of one block. Quad
// then gives the codes of consecutive values. This works for the formats of a cache, whose blocks
// have one scale, and decode any four consecutive words alike.

#if defined(SLUICE_CPU_SIMD_ATTENTION_CODES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_ATTENTION_CODES_INL_H_
#undef SLUICE_CPU_SIMD_ATTENTION_CODES_INL_H_
#else
#define SLUICE_CPU_SIMD_ATTENTION_CODES_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>

#include "backend/blocks/fields.h"
#include "backend/dtype.h"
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
using hn::Or, hn::Xor;
template <class W>
HWY_INLINE W Moved(W words, size_t from, size_t to, uint32_t mask) {
  const W shifted = from >= to ? hn::ShiftRightSame(words, static_cast<int>(from - to))
                               : hn::ShiftLeftSame(words, static_cast<int>(to - from));
  return hn::And(shifted, hn::Set(hn::DFromV<W>(), mask));
}

#define SLUICE_DECODER HWY_INLINE
// As many codes as an f32 vector has lanes.
namespace for_floats {
using DCodes = hn::Rebind<int8_t, DF>;
using Words = hn::Vec<hn::Repartition<uint32_t, DCodes>>;
HWY_INLINE Words Splat(uint32_t word) { return hn::Set(hn::DFromV<Words>(), word); }
#include "backend/blocks/caches.h"
}  // namespace for_floats

// As many as a vector of int16 has.
namespace for_int16 {
using DCodes = hn::Rebind<int8_t, hn::Repartition<int16_t, DF>>;
using Words = hn::Vec<hn::Repartition<uint32_t, DCodes>>;
HWY_INLINE Words Splat(uint32_t word) { return hn::Set(hn::DFromV<Words>(), word); }
#include "backend/blocks/caches.h"  // NOLINT(readability-duplicate-include)
}  // namespace for_int16
#undef SLUICE_DECODER

// One block of format F, which is read as bytes of tag D.
template <class F, class D>
class Block {
  using DWords = hn::Repartition<uint32_t, D>;
  static constexpr size_t kBytes = BlockOf(F::kDtype).bytes;
  // Q4_0's words fill only half of AVX-512's 32 codes.
  static constexpr bool kWraps = hn::MaxLanes(D()) > F::Codes::kBytes;
  static_assert(BlockOf(F::kDtype).values == F::kRun && !F::kHasMin);

 public:
  using Format = F;

  HWY_INLINE Block(const std::byte* vector, size_t index)
      : bytes_(reinterpret_cast<const int8_t*>(vector) + index * kBytes) {}

  // From value `first` on, a multiple of D's lanes.
  HWY_INLINE hn::Vec<D> Codes(size_t first) const {
    if constexpr (kWraps) {
      return Centered<F>(
          D(), hn::ConcatUpperLower(DWords(), F::Quad(*this, 0, 4), F::Quad(*this, 0, 0)));
    } else {
      return Centered<F>(D(), F::Quad(*this, 0, first / 4));
    }
  }

  HWY_INLINE hn::Vec<DWords> Unsigned(size_t at, uint32_t /*element*/) const {
    const int8_t* from = bytes_ + at;
    if constexpr (kWraps) {
      return hn::BitCast(DWords(), hn::LoadDup128(D(), from));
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
