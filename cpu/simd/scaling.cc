// The kernels of cpu/contracts/scaling.h.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/scaling.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include <hwy/highway.h>

#include "cpu/contracts/scaling.h"
#include "cpu/simd/floats-inl.h"
#include "cpu/simd/subnormals-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {
namespace {

Magnitudes Measure(const float* values, size_t count) {
  const DF d;
  const size_t whole = count - count % hn::Lanes(d);
  const VF last = hn::LoadN(d, values + whole, count - whole);
  MF tiny = IsNonzeroBelow(last, -100);
  VBits largest = MagnitudeBits(last);
  for (size_t i = 0; i < whole; i += hn::Lanes(d)) {
    const VF x = hn::LoadU(d, values + i);
    tiny = hn::Or(tiny, IsNonzeroBelow(x, -100));
    largest = hn::Max(largest, MagnitudeBits(x));
  }
  return {!hn::AllFalse(d, tiny), !hn::AllTrue(d, IsBelow(FromBits(largest), 32))};
}

template <VF (*kScale)(VF)>
void ScaleInPlace(float* values, size_t count) {
  const DF d;
  const size_t whole = count - count % hn::Lanes(d);
  for (size_t i = 0; i < whole; i += hn::Lanes(d)) {
    hn::StoreU(kScale(hn::LoadU(d, values + i)), d, values + i);
  }
  if (whole == count) return;
  hn::StoreN(kScale(hn::LoadN(d, values + whole, count - whole)), d, values + whole, count - whole);
}

}  // namespace

extern constexpr ScalingKernels kScaling = {Measure, ScaleInPlace<ScaleUp>,
                                            ScaleInPlace<ScaleDown>};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
