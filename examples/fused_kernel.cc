// Your own fused kernel, from Sluice's header and Highway's dynamic dispatch. It links Highway, but
// not libsluice. With the Highway that Sluice installed in $PREFIX:
//
//   c++ -O3 -I. -I$PREFIX/include -I$PREFIX/include/sluice/third_party fused_kernel.cc
//       -L$PREFIX/lib/sluice -Wl,-rpath,$PREFIX/lib/sluice -lhwy

#include <cstddef>
#include <cstdio>

// Highway compiles this file once for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "fused_kernel.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include <hwy/highway.h>
#include <sluice/activations-inl.h>

HWY_BEFORE_NAMESPACE();
namespace example::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
namespace sn = sluice::HWY_NAMESPACE;

// residual += up * GeluCdf(gate), in one pass.
void AddGated(const float* gates, const float* ups, float* residual, size_t count) {
  const hn::ScalableTag<float> d;
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    const auto gate = hn::LoadN(d, gates + i, count - i);
    const auto up = hn::LoadN(d, ups + i, count - i);
    const auto gated = hn::Mul(up, sn::GeluCdf(d, gate));
    hn::StoreN(hn::Add(hn::LoadN(d, residual + i, count - i), gated), d, residual + i, count - i);
  }
}

}  // namespace example::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace example {

HWY_EXPORT(AddGated);

void Run() {
  const float gate[] = {-1, 0, 1};
  const float up[] = {2, 2, 2};
  float residual[] = {10, 20, 30};
  HWY_DYNAMIC_DISPATCH(AddGated)(gate, up, residual, 3);
  std::printf("%.4f %.4f %.4f\n", residual[0], residual[1], residual[2]);
}

}  // namespace example

int main() { example::Run(); }
#endif
