// A program that uses Highway itself, and has turned off all but its baseline. It prints whether
// that choice survives a call of Sluice.

#include <cstdio>
#include <sluice/sluice.hpp>

#define HWY_DISABLED_TARGETS (HWY_AVX2 - 1)  // all that are newer, to compile faster
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "own_dispatch.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace host::HWY_NAMESPACE {
int64_t Target() { return HWY_TARGET; }
}  // namespace host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace host {
HWY_EXPORT(Target);
int64_t Chosen() { return HWY_DYNAMIC_DISPATCH(Target)(); }
}  // namespace host

int main() {
  hwy::DisableTargets(~HWY_STATIC_TARGET);
  const int64_t before = host::Chosen();
  float x = -1;
  sluice::Context("cpu").Activate(SLUICE_RELU, sluice::View(&x, 1, 1), sluice::View(&x, 1, 1));
  std::puts(x == 0 && before == HWY_STATIC_TARGET && host::Chosen() == before ? "kept" : "changed");
}
#endif
