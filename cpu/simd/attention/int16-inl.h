// What the products on block caches share at fast precision. The codes are widened to
// int16, and the other factor is rounded to it. An x86 multiply-add takes two of those in each
// lane, so it does twice the work of an f32 one.
//
// The layers' int8 would be faster still, but the exponential turns a logit's absolute error into a
// relative one: with an int8 q, even logits of order 1 use up half of the error bound.

#if defined(SLUICE_CPU_SIMD_ATTENTION_INT16_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_ATTENTION_INT16_INL_H_
#undef SLUICE_CPU_SIMD_ATTENTION_INT16_INL_H_
#else
#define SLUICE_CPU_SIMD_ATTENTION_INT16_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>

#include "cpu/contracts/attention.h"
#include "cpu/simd/attention/vectors-inl.h"
#include "cpu/simd/blocks/formats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// Arm's int16 multiply-add does no more than its f32 one.
inline constexpr bool kHasInt16Dot = HWY_ARCH_X86;

// The largest rounded factor: 32767, less a margin for rounding errors.
inline constexpr float kInt16Limit = 32760;

HWY_INLINE bool UsesInt16(const Attention& a, const Heads& cache) {
  return kHasInt16Dot && a.precision == SLUICE_PRECISION_FAST && IsBlockFormat(cache.dtype) &&
         cache.size != 0;
}

HWY_INLINE bool HasMin(sluice_dtype dtype) {
#define SLUICE_MATCH(name) \
  if (dtype == SLUICE_##name) return formats::name::kHasMin;
  SLUICE_CACHE_FORMATS(SLUICE_MATCH)
#undef SLUICE_MATCH
  return false;
}

using DInt16 = hn::Repartition<int16_t, DF>;

// A base for a register tile's Operands, whose factors are pairs of int16.
struct Int16Pairs {
  static HWY_INLINE VBits Start(size_t /*row*/, size_t /*vector*/) { return hn::Zero(DBits()); }
  static HWY_INLINE VBits MulAdd(VBits a, VBits b, VBits sum) {
    VBits other = hn::Zero(DBits());
    sum = hn::ReorderWidenMulAccumulate(DBits(), hn::BitCast(DInt16(), a), hn::BitCast(DInt16(), b),
                                        sum, other);
    // Without the barrier, GCC copies every accumulator twice in each step.
    return Opaque(hn::RearrangeToOddPlusEven(sum, other));
  }
  static HWY_INLINE VBits Broadcast(const void* pair) {
    int32_t bits;
    std::memcpy(&bits, pair, sizeof(bits));
    return hn::Set(DBits(), bits);
  }
};

// The value of one step, if MagnitudeBits of `largest` are to be kInt16Limit steps. It has an
// inverse, unless `largest` is infinite or NaN; the results are then NaN.
HWY_INLINE VF Int16Unit(VBits largest) {
  const VF clamped = FromBits(hn::Max(largest, hn::Set(DBits(), PowerBits(-100))));
  return hn::Mul(clamped, hn::Set(DF(), 1 / kInt16Limit));
}

// a * b, rounded to an int16, in the lower half of each lane. The upper half is not zero.
HWY_INLINE VBits RoundedToInt16(VF a, VF b) {
  return Bits(hn::MulAdd(a, b, hn::Set(DF(), 0x1.8p23f)));
}

// The lower halves of each lane, as one pair.
HWY_INLINE VBits Paired(VBits first, VBits second) {
  return hn::Or(hn::And(first, hn::Set(DBits(), 0xFFFF)), hn::ShiftLeft<16>(second));
}

// The sum in each lane of `count` vectors of pairs, which are `stride` floats apart.
HWY_INLINE VF SumOfPairs(const float* pairs, size_t count, size_t stride) {
  VBits sum = hn::Zero(DBits());
  for (size_t i = 0; i < count; ++i) {
    sum = Int16Pairs::MulAdd(Bits(hn::LoadU(DF(), pairs + i * stride)), hn::Set(DBits(), 0x10001),
                             sum);
  }
  return hn::ConvertTo(DF(), sum);
}

// The first word of one block of a vector's worth of keys, each in a lane. It has the f16 fields.
template <class F>
struct FirstWords {
  using Format = F;

  HWY_INLINE VF Half(size_t at) const {
    return FromHalf(hn::ShiftRightSame(hn::LoadU(DWords(), words), static_cast<int>(8 * at)));
  }

  const uint32_t* words;
};

template <size_t kAtOnce, class PerBlock>
HWY_INLINE void GatherFirstWords(VectorList vectors, size_t count, size_t blocks,
                                 size_t block_bytes, PerBlock* HWY_RESTRICT to) {
  for (; blocks >= kAtOnce;
       blocks -= kAtOnce, to += kAtOnce, vectors.base += kAtOnce * block_bytes) {
    HWY_UNROLL(2)
    for (size_t key = 0; key < count; ++key) {
      for (size_t block = 0; block < kAtOnce; ++block) {
        uint32_t bits;
        std::memcpy(&bits, vectors[key] + block * block_bytes, sizeof(bits));
#if HWY_COMPILER_GCC
        asm("" : "+r"(bits));  // or compilers gather it in the vector units, which are busy
#endif
        to[block].first_words[key] = bits;
      }
    }
  }
  if constexpr (kAtOnce > 1) GatherFirstWords<kAtOnce / 2>(vectors, count, blocks, block_bytes, to);
}

// Sets to[block].scales[key] for `count` keys, and the mins if F has them. F is from formats-inl.h.
template <class F, class PerBlock>
HWY_INLINE void GatherScales(VectorList vectors, size_t count, size_t blocks,
                             PerBlock* HWY_RESTRICT to) {
  // All the gathers come first: a vector load of what was just stored in pieces would stall.
  GatherFirstWords<4>(vectors, count, blocks, BlockOf(F::kDtype).bytes, to);
  for (size_t block = 0; block < blocks; ++block) {
    for (size_t key = 0; key < count; key += hn::Lanes(DF())) {
      const FirstWords<F> first{to[block].first_words + key};
      hn::StoreU(F::Scale(first, 0), DF(), to[block].scales + key);
      if constexpr (F::kHasMin) hn::StoreU(F::Min(first, 0), DF(), to[block].mins + key);
    }
  }
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_ATTENTION_INT16_INL_H_
