// Loops over any count of f32 values, touching no byte past them.

#if defined(SLUICE_CPU_SIMD_REMAINDERS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_REMAINDERS_INL_H_
#undef SLUICE_CPU_SIMD_REMAINDERS_INL_H_
#else
#define SLUICE_CPU_SIMD_REMAINDERS_INL_H_
#endif

#include <hwy/highway.h>

#include "cpu/simd/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// Loads and stores whole vectors, or the first `count` lanes of one.
struct Whole {
  HWY_INLINE VF Load(const float* from) const { return hn::LoadU(DF(), from); }
  HWY_INLINE void Store(VF v, float* to) const { hn::StoreU(v, DF(), to); }
};
struct Part {
  HWY_INLINE VF Load(const float* from) const { return hn::LoadN(DF(), from, count); }
  HWY_INLINE void Store(VF v, float* to) const { hn::StoreN(v, DF(), to, count); }
  size_t count;
};

// Calls step(i, Whole or Part) for each vector of `count` values.
template <class Step>
HWY_INLINE void ForEachVector(size_t count, const Step& step) {
  size_t i = 0;
  for (; i + hn::Lanes(DF()) <= count; i += hn::Lanes(DF())) step(i, Whole());
  if (i < count) step(i, Part{count - i});
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_REMAINDERS_INL_H_
