// The exponentials of the recurrences.

#if defined(SLUICE_CPU_SIMD_RECURRENCE_DECAYS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_RECURRENCE_DECAYS_INL_H_
#undef SLUICE_CPU_SIMD_RECURRENCE_DECAYS_INL_H_
#else
#define SLUICE_CPU_SIMD_RECURRENCE_DECAYS_INL_H_
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include "cpu/simd/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// Highway's Exp would turn NaN into 0, and is not defined above 104.
HWY_INLINE VF ExpOrNan(VF x) {
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(DF(), hn::Min(x, hn::Set(DF(), 104.0f))));
}

// e^g as high + low. A state is multiplied by it thousands of times, so one rounded float near 1
// would bias the result by that many half-ULPs. There e^g - 1 comes from its Taylor series.
HWY_INLINE void Decay(VF g, VF& high, VF& low) {
  const DF d;
  const VF one = hn::Set(d, 1.0f);
  VF series = hn::Set(d, 1.0f / 720);
  for (const float c : {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f}) {
    series = hn::MulAdd(series, g, hn::Set(d, c));
  }
  const VF change = hn::Mul(series, g);
  const auto near_one = hn::Lt(hn::Abs(g), hn::Set(d, 0.125f));
  high = hn::IfThenElse(near_one, hn::Add(one, change), ExpOrNan(g));
  low = hn::IfThenElseZero(near_one, hn::Sub(change, hn::Sub(high, one)));
}

// The same for `count` values, rounded up to whole vectors. `high` may be `g`.
HWY_MAYBE_UNUSED HWY_NOINLINE static void Decays(const float* g, size_t count, float* high,
                                                 float* low) {
  for (size_t i = 0; i < count; i += hn::Lanes(DF())) {
    VF first, second;
    Decay(hn::LoadU(DF(), g + i), first, second);
    hn::StoreU(first, DF(), high + i);
    hn::StoreU(second, DF(), low + i);
  }
}

// log(1 + e^x) in place, likewise.
HWY_MAYBE_UNUSED HWY_NOINLINE static void Softplus(float* values, size_t count) {
  const DF d;
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    const VF x = hn::LoadU(d, values + i);
    const VF sum = hn::Add(hn::ZeroIfNegative(x), hn::Log1p(d, hn::Exp(d, hn::Neg(hn::Abs(x)))));
    hn::StoreU(hn::IfThenElse(hn::IsNaN(x), x, sum), d, values + i);
  }
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_RECURRENCE_DECAYS_INL_H_
