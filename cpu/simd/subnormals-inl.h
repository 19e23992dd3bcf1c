// Arithmetic on tiny floats that never shows the floating-point unit a subnormal.
//
// On Intel's cores, a multiplication or division with a subnormal operand or result takes a
// microcode assist of over a hundred cycles. Flush-to-zero mode would avoid that, but would change
// results. These functions give IEEE 754's results instead. They rely on the fact that the bits of
// a float below 2^-125, read as an integer, are its value in units of 2^-149.

#if defined(SLUICE_CPU_SIMD_SUBNORMALS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_SUBNORMALS_INL_H_
#undef SLUICE_CPU_SIMD_SUBNORMALS_INL_H_
#else
#define SLUICE_CPU_SIMD_SUBNORMALS_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>

#if HWY_ARCH_X86
#include <xmmintrin.h>
#endif

#include "cpu/simd/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

using MF = hn::Mask<DF>;

// Below 2^kTinyExponent a value is "tiny": its square is subnormal.
inline constexpr int kTinyExponent = -63;

// Whether the CPU rounds to nearest and keeps subnormals, as these functions do.
HWY_INLINE bool InDefaultModes() {
#if HWY_ARCH_X86
  constexpr unsigned kFlushToZero = 0x8000, kRounding = 0x6000, kDenormalsAreZero = 0x40;
  return (_mm_getcsr() & (kFlushToZero | kRounding | kDenormalsAreZero)) == 0;
#else
  return false;  // not known
#endif
}

HWY_INLINE VF PowerOfTwo(int exponent) { return FromBits(hn::Set(DBits(), PowerBits(exponent))); }

HWY_INLINE MF IsBelowBits(VF x, int32_t bits) {
  return hn::RebindMask(DF(), hn::Lt(MagnitudeBits(x), hn::Set(DBits(), bits)));
}

// |x| < 2^exponent. False for NaN.
HWY_INLINE MF IsBelow(VF x, int exponent) { return IsBelowBits(x, PowerBits(exponent)); }

// 0 < |x| < 2^exponent. The addition turns a zero into the greatest integer, and wraps the other
// magnitudes, in order, to the least.
HWY_INLINE MF IsNonzeroBelow(VF x, int exponent) {
  const VBits wrapped = hn::Add(MagnitudeBits(x), hn::Set(DBits(), INT32_MAX));
  return hn::RebindMask(DF(),
                        hn::Lt(wrapped, hn::Set(DBits(), INT32_MIN + PowerBits(exponent) - 1)));
}

// x, with zeros in the lanes of `mask`. Compilers take floating-point operations to be free of side
// effects, so without the barrier they may do the next one on all of x, and select afterwards.
HWY_INLINE VF ZeroWhere(MF mask, VF x) { return Opaque(hn::IfThenZeroElse(mask, x)); }

// x * 2^64, exactly.
HWY_INLINE VF ScaleUp(VF x) {
  const MF subnormal = IsBelow(x, -126);
  const VF from_units = hn::Mul(hn::ConvertTo(DF(), MagnitudeBits(x)), PowerOfTwo(64 - 149));
  return hn::IfThenElse(subnormal, hn::CopySignToAbs(from_units, x),
                        hn::Mul(ZeroWhere(subnormal, x), PowerOfTwo(64)));
}

// x * 2^-64, correctly rounded.
HWY_INLINE VF ScaleDown(VF x) {
  const MF underflows = IsBelow(x, 64 - 126);
  const VF units = hn::Mul(hn::IfThenElseZero(underflows, hn::Abs(x)), PowerOfTwo(149 - 64));
  return hn::IfThenElse(underflows, hn::CopySignToAbs(FromBits(hn::NearestInt(units)), x),
                        hn::Mul(ZeroWhere(underflows, x), PowerOfTwo(-64)));
}

// The subnormal whose bits are a * b, rounded once to a multiple of c's last bit and counted in
// that unit. c is a power of two, and 0 <= a * b < c. Adding c does the rounding, and leaves the
// count in the mantissa.
HWY_INLINE VF RoundedProductBits(VF a, VF b, VF c) {
#if HWY_NATIVE_FMA || !HWY_ARCH_X86
  const VF sum = hn::MulAdd(a, b, c);
#else
  // The product is exact in f64. Adding 2^29 c rounds it to a multiple of c's last f32 bit.
  const hn::Repartition<double, DF> wide;
  const hn::Half<DF> half;
  const auto shifter = hn::Mul(hn::PromoteLowerTo(wide, c), hn::Set(wide, 0x1p29));
  const auto lower = hn::MulAdd(hn::PromoteLowerTo(wide, a), hn::PromoteLowerTo(wide, b), shifter);
  const auto upper = hn::MulAdd(hn::PromoteUpperTo(wide, a), hn::PromoteUpperTo(wide, b), shifter);
  const VF sum = hn::Add(c, hn::Combine(DF(), hn::DemoteTo(half, hn::Sub(upper, shifter)),
                                        hn::DemoteTo(half, hn::Sub(lower, shifter))));
#endif
  return FromBits(hn::Sub(Bits(sum), Bits(c)));
}

// a * b * 2^-kShift, correctly rounded. Neither factor is negative, and a * b is normal or zero.
template <int kShift>
HWY_INLINE VF MulAndScaleDown(VF a, VF b) {
  const VF least_normal = PowerOfTwo(kShift - 126);
  const VBits subnormal = Bits(RoundedProductBits(a, b, least_normal));
  const VBits product = Bits(hn::Mul(a, b));
  const VBits normal = hn::Sub(product, hn::Set(DBits(), kShift << 23));
  return FromBits(hn::IfThenElse(hn::Lt(product, Bits(least_normal)), subnormal, normal));
}

// a * b, correctly rounded, for any a and b. Only a subnormal times 2^64 or more takes an assist.
HWY_INLINE VF MulWithoutAssist(VF a, VF b) {
  const VF smaller = FromBits(hn::Min(MagnitudeBits(a), MagnitudeBits(b)));
  const VF larger = FromBits(hn::Max(MagnitudeBits(a), MagnitudeBits(b)));
  const MF scaled = hn::And(IsBelow(smaller, kTinyExponent), IsBelow(larger, 64));
  // If both are below 2^-88 the product rounds to zero, and still does after this clamp.
  const VF clamped = FromBits(hn::Max(Bits(larger), Bits(PowerOfTwo(-88))));
  const VF magnitude = MulAndScaleDown<64 + 48>(ScaleUp(smaller), hn::Mul(clamped, PowerOfTwo(48)));
  const VF product = hn::CopySignToAbs(magnitude, hn::Xor(a, b));
  if (hn::AllTrue(DF(), scaled)) return product;
  return hn::IfThenElse(scaled, product, hn::Mul(ZeroWhere(scaled, a), ZeroWhere(scaled, b)));
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_SUBNORMALS_INL_H_
