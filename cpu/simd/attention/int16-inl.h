// What the products on Q8_0 and Q4_0 caches share at fast precision. The codes are widened to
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

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// Arm's int16 multiply-add does no more than its f32 one.
inline constexpr bool kHasInt16Dot = HWY_ARCH_X86;

// In a longer vector, the factors would have to be too coarse for their sum to fit an int32.
inline constexpr size_t kMaxInt16Size = 4096;
// The largest rounded factor: 32767, less a margin for rounding errors.
inline constexpr float kInt16Limit = 32760;

HWY_INLINE bool UsesInt16(const Attention& a, const Heads& cache) {
  return kHasInt16Dot && a.precision == SLUICE_PRECISION_FAST && !IsFloat(cache.dtype) &&
         cache.size != 0 && cache.size <= kMaxInt16Size;
}

using DInt16 = hn::Repartition<int16_t, DF>;

// A base for a register tile's Operands, whose factors are pairs of int16.
struct Int16Pairs {
  static HWY_INLINE VBits Start(size_t /*row*/, size_t /*vector*/) { return hn::Zero(DBits()); }
  static HWY_INLINE VBits MulAdd(VBits a, VBits b, VBits sum) {
    VBits other = hn::Zero(DBits());
    sum = hn::ReorderWidenMulAccumulate(DBits(), hn::BitCast(DInt16(), a), hn::BitCast(DInt16(), b),
                                        sum, other);
    sum = hn::RearrangeToOddPlusEven(sum, other);
#if HWY_ARCH_X86 && HWY_COMPILER_GCC
    asm("" : "+v"(sum.raw));  // or GCC copies every accumulator twice in each step
#endif
    return sum;
  }
  static HWY_INLINE VBits Broadcast(const void* pair) {
    int32_t bits;
    std::memcpy(&bits, pair, sizeof(bits));
    return hn::Set(DBits(), bits);
  }
};

// The value of one step, if MagnitudeBits of `largest` are to be `limit` steps. It has an inverse,
// unless `largest` is infinite or NaN; the results are then NaN.
HWY_INLINE VF Int16Unit(VBits largest, float limit = kInt16Limit) {
  const VF clamped = FromBits(hn::Max(largest, hn::Set(DBits(), PowerBits(-100))));
  return hn::Mul(clamped, hn::Set(DF(), 1 / limit));
}

// a * b, rounded to an int16, in the lower half of each lane. The upper half is not zero.
HWY_INLINE VBits RoundedToInt16(VF a, VF b) {
  return Bits(hn::MulAdd(a, b, hn::Set(DF(), 0x1.8p23f)));
}

// The lower halves of each lane, as one pair.
HWY_INLINE VBits Paired(VBits first, VBits second) {
  return hn::Or(hn::And(first, hn::Set(DBits(), 0xFFFF)), hn::ShiftLeft<16>(second));
}

// to[block].halves[key] = the bits of that block's f16 scale, for `count` keys.
template <class F, size_t kAtOnce = 4, class PerBlock>
HWY_INLINE void GatherScales(VectorList vectors, size_t count, size_t blocks,
                             PerBlock* HWY_RESTRICT to) {
  constexpr size_t kBytes = BlockOf(F::kDtype).bytes;
  for (; blocks >= kAtOnce; blocks -= kAtOnce, to += kAtOnce, vectors.base += kAtOnce * kBytes) {
    HWY_UNROLL(2)
    for (size_t key = 0; key < count; ++key) {
      const std::byte* first = vectors[key] + kOffsetOf<F, typename F::D>;
      for (size_t block = 0; block < kAtOnce; ++block) {
        uint16_t bits;
        std::memcpy(&bits, first + block * kBytes, sizeof(bits));
#if HWY_COMPILER_GCC
        asm("" : "+r"(bits));  // or compilers gather it in the vector units, which are busy
#endif
        to[block].halves[key] = bits;
      }
    }
  }
  if constexpr (kAtOnce > 1) GatherScales<F, kAtOnce / 2>(vectors, count, blocks, to);
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_ATTENTION_INT16_INL_H_
