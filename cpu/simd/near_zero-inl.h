// The activations of inputs near zero, with exactly the formulas' results but without their
// subnormal intermediates. There, every higher term of a formula is lost in rounding, so what is
// left is a constant, a slope or a square. subnormals-inl.h says why this is worth doing.

#if defined(SLUICE_CPU_SIMD_NEAR_ZERO_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_NEAR_ZERO_INL_H_
#undef SLUICE_CPU_SIMD_NEAR_ZERO_INL_H_
#else
#define SLUICE_CPU_SIMD_NEAR_ZERO_INL_H_
#endif

#include <hwy/highway.h>

#include "cpu/simd/floats-inl.h"
#include "cpu/simd/pairs-inl.h"
#include "cpu/simd/subnormals-inl.h"
#include "sluice/sluice.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// An input of f is "near zero" below 2 to this power. Above it, the formula does not underflow.
constexpr int NearZeroExponent(sluice_activation f) {
  if (f == SLUICE_FAST_GELU || f == SLUICE_FAST_GELU_CDF) return -110;  // they do not square x
  return f == SLUICE_RELU2 ? kTinyExponent : -56;
}

// Whether the formula gives f(+0) for every positive input near zero, and f(-0) for every negative
// one.
constexpr bool IsConstantNearZero(sluice_activation f) {
  return f == SLUICE_GELU_CDF || f == SLUICE_FAST_GELU_CDF || f == SLUICE_SIGMOID ||
         f == SLUICE_TANH_PRIME;
}

// Whether the formula passes a tiny input only through min and max, which take no assist.
constexpr bool OnlyComparesNearZero(sluice_activation f) {
  return f == SLUICE_TANH || f == SLUICE_RELU;
}

// |x| / 2. Below 2^-125 that halves the bits, with ties to even. Above, it lowers the exponent.
HWY_INLINE VF HalfMagnitude(VF x) {
  const VBits bits = MagnitudeBits(x);
  const VBits half = hn::ShiftRight<1>(bits);
  const VBits rounded = hn::Add(half, hn::And(hn::And(half, bits), hn::Set(DBits(), 1)));
  return FromBits(hn::Max(rounded, hn::Sub(bits, hn::Set(DBits(), 1 << 23))));
}

// |x| * slope, for a slope from 1/4 to 1.
HWY_INLINE VF MulMagnitude(VF x, VF slope) {
  if (hn::AllTrue(DF(), IsBelow(x, -126))) {
    return RoundedProductBits(hn::ConvertTo(DF(), MagnitudeBits(x)), slope, PowerOfTwo(23));
  }
  return MulAndScaleDown<64>(ScaleUp(hn::Abs(x)), slope);
}

HWY_INLINE MF IsZero(VF x) { return IsBelowBits(x, 1); }

HWY_INLINE VF ReluNearZero(VF x) {
  return hn::IfThenElse(IsZero(x), x, FromBits(hn::Max(Bits(x), hn::Zero(DBits()))));
}

// f(x) in the lanes where x is near zero, for an f that is not constant there.
template <sluice_activation kF>
HWY_INLINE VF NearZero(VF x) {
  const DF d;
  if constexpr (kF == SLUICE_TANH) {
    return x;
  } else if constexpr (kF == SLUICE_RELU) {
    return ReluNearZero(x);
  } else if constexpr (kF == SLUICE_RELU2) {
    // The square of anything below 2^-100 is zero, as is the result for a negative x. Every other
    // square is subnormal, and is computed 2^100 times too large.
    const VBits clamped = hn::Max(Bits(x), Bits(PowerOfTwo(-100)));
    const VF scaled = FromBits(hn::Add(clamped, hn::Set(DBits(), 50 << 23)));
    return RoundedProductBits(scaled, scaled, PowerOfTwo(100 - 126));
  } else if constexpr (kF == SLUICE_GELU || kF == SLUICE_QUICK_GELU || kF == SLUICE_SILU) {
    // x / 2 + 0. The addition turns -0 into +0; without FMA, it sees the rounded product.
    const VF half = hn::CopySignToAbs(HalfMagnitude(x), x);
    return hn::IfThenZeroElse(IsZero(HWY_NATIVE_FMA ? x : half), half);
  } else {
    static_assert(kF == SLUICE_GELU_ERF || kF == SLUICE_FAST_GELU,
                  "say here what a new activation gives near zero");
    // max(x, 0) - |x| kTail. FastGelu's kTail is its P(0)^8, and 1 - kTail is exact.
    constexpr float kTail = kF == SLUICE_GELU_ERF ? 0.5f : 0x1.fde3cp-2f;
    if constexpr (!HWY_NATIVE_FMA) {
      const VF tail = MulMagnitude(x, hn::Set(d, kTail));
      return ScaleDown(hn::Sub(ScaleUp(ReluNearZero(x)), ScaleUp(tail)));
    } else if constexpr (kF == SLUICE_GELU_ERF) {
      return hn::CopySignToAbs(HalfMagnitude(x), x);
    } else {
      const VF slope = hn::IfNegativeThenElse(x, hn::Set(d, kTail), hn::Set(d, 1 - kTail));
      return hn::CopySignToAbs(MulMagnitude(x, slope), x);
    }
  }
}

// kFormula(x), for any x. Sets `met_near_zero` if some lane is near zero.
template <sluice_activation kF, pairs::Formula kFormula>
HWY_INLINE pairs::Pair ActivateWithoutAssist(pairs::Pair x, bool& met_near_zero) {
  const DF d;
  const VF x0 = hn::Get2<0>(x), x1 = hn::Get2<1>(x);
  const MF near0 = IsBelow(x0, NearZeroExponent(kF)), near1 = IsBelow(x1, NearZeroExponent(kF));
  if constexpr (!IsConstantNearZero(kF)) {
    // The bits of 2^kTinyExponent are a power of two, so there one comparison serves both vectors.
    met_near_zero = hn::AllTrue(d, NearZeroExponent(kF) == kTinyExponent
                                       ? IsBelow(hn::Or(x0, x1), kTinyExponent)
                                       : hn::And(near0, near1));
    if (met_near_zero) return hn::Create2(d, NearZero<kF>(x0), NearZero<kF>(x1));
  }
  met_near_zero = !hn::AllFalse(d, hn::Or(near0, near1));

  // The formula sees a zero of the same sign in place of each input near zero.
  const VF safe0 = hn::CopySignToAbs(ZeroWhere(near0, hn::Abs(x0)), x0);
  const VF safe1 = hn::CopySignToAbs(ZeroWhere(near1, hn::Abs(x1)), x1);
  const pairs::Pair y = kFormula(pairs::Tag(), hn::Create2(d, safe0, safe1));
  if constexpr (!IsConstantNearZero(kF)) {
    if (met_near_zero) {
      return hn::Create2(d, hn::IfThenElse(near0, NearZero<kF>(x0), hn::Get2<0>(y)),
                         hn::IfThenElse(near1, NearZero<kF>(x1), hn::Get2<1>(y)));
    }
  }
  return y;
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_NEAR_ZERO_INL_H_
