// The usual formulas, on the tanh, exp and erf of Highway's math library and of SLEEF.

#include <vector>

#include "bench/bench.h"
#include "bench/peers.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/vector_math.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>
#if HWY_MINOR >= 4
#include <hwy/contrib/math/fast_math-inl.h>
#endif

// sleef.h declares only what the whole file's flags allow, so the vector functions are declared
// here.
#undef SLUICE_SLEEF
#if defined(SLUICE_HAVE_SLEEF) && HWY_TARGET == HWY_AVX2
#define SLUICE_SLEEF(function, accuracy) Sleef_##function##8_##accuracy##avx2
#elif defined(SLUICE_HAVE_SLEEF) && HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
#define SLUICE_SLEEF(function, accuracy) Sleef_##function##16_##accuracy##avx512f
#endif

HWY_BEFORE_NAMESPACE();
namespace sluice::bench::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
using Function = V (*)(V);

HWY_INLINE V HighwayTanh(V x) { return hn::Tanh(D(), x); }
HWY_INLINE V HighwayExp(V x) { return hn::Exp(D(), x); }
#if HWY_MINOR >= 4
HWY_INLINE V HighwayFastTanh(V x) { return hn::FastTanh(D(), x); }
#endif

#ifdef SLUICE_SLEEF
using Raw = decltype(V::raw);
extern "C" Raw SLUICE_SLEEF(tanhf, u35)(Raw);  // the faster of its two
extern "C" Raw SLUICE_SLEEF(expf, u10)(Raw);
extern "C" Raw SLUICE_SLEEF(erff, u10)(Raw);
HWY_INLINE V SleefTanh(V x) { return V{SLUICE_SLEEF(tanhf, u35)(x.raw)}; }
HWY_INLINE V SleefExp(V x) { return V{SLUICE_SLEEF(expf, u10)(x.raw)}; }
HWY_INLINE V SleefErf(V x) { return V{SLUICE_SLEEF(erff, u10)(x.raw)}; }
#endif

// x (1 + s) / 2.
HWY_INLINE V Weigh(V x, V s) {
  const V half = hn::Set(D(), 0.5f);
  return hn::Mul(x, hn::MulAdd(s, half, half));
}

template <Function kTanh>
HWY_INLINE V Gelu(V x) {
  const V q = hn::MulAdd(hn::Mul(x, x), hn::Set(D(), 0.035677408f), hn::Set(D(), 0.79788456f));
  return Weigh(x, kTanh(hn::Mul(x, q)));
}

template <Function kErf>
HWY_INLINE V GeluErf(V x) {
  return Weigh(x, kErf(hn::Mul(x, hn::Set(D(), 0.70710678f))));
}

template <Function kExp>
HWY_INLINE V Silu(V x) {
  return hn::Div(x, hn::Add(hn::Set(D(), 1.0f), kExp(hn::Neg(x))));
}

template <Function kFunction>
void Map(const float* x, float* out) {
  HWY_UNROLL(2)
  for (size_t i = 0; i < kElements; i += hn::Lanes(D())) {
    hn::StoreU(kFunction(hn::LoadU(D(), x + i)), D(), out + i);
  }
}

struct Entry {
  const char* library;
  sluice_activation f;
  void (*run)(const float* x, float* out);
};

constexpr Entry kEntries[] = {
    {"Highway", SLUICE_TANH, Map<HighwayTanh>},
    {"Highway", SLUICE_GELU, Map<Gelu<HighwayTanh>>},
    {"Highway", SLUICE_SILU, Map<Silu<HighwayExp>>},
#if HWY_MINOR >= 4
    {"Highway", SLUICE_FAST_GELU, Map<Gelu<HighwayFastTanh>>},
#endif
#ifdef SLUICE_SLEEF
    {"SLEEF", SLUICE_TANH, Map<SleefTanh>},
    {"SLEEF", SLUICE_GELU, Map<Gelu<SleefTanh>>},
    {"SLEEF", SLUICE_GELU_ERF, Map<GeluErf<SleefErf>>},
    {"SLEEF", SLUICE_SILU, Map<Silu<SleefExp>>},
#endif
};

}  // namespace sluice::bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
void sluice::bench::AddVectorMath(std::vector<Contender>& contenders) {
#define SLUICE_MATCH(target, space)                                                      \
  if (IsUnderTest(hwy::TargetName(target))) {                                            \
    for (const auto& e : space::kEntries) contenders.push_back({e.library, e.f, e.run}); \
  }
  HWY_VISIT_TARGETS(SLUICE_MATCH)
#undef SLUICE_MATCH
}
#endif
