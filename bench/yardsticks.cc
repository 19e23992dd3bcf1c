#include "bench/yardsticks.h"

#include <strings.h>

#include <stdexcept>
#include <utility>

#include "bench/bench.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/yardsticks.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include <hwy/cache_control.h>
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace sluice::bench::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;

void Keep(V v) { benchmark::DoNotOptimize(hn::ReduceSum(D(), v)); }

// Keeps the compiler from working the chains out, or from merging them.
V Opaque(float value) {
  const volatile float hidden = value;
  return hn::Set(D(), hidden);
}

template <class... Chain>
HWY_INLINE double RunChains(size_t rounds, Chain... chain) {
  const V factor = Opaque(0.5f);
  for (size_t i = 0; i < rounds; ++i) ((chain = hn::MulAdd(chain, factor, factor)), ...);
  (Keep(chain), ...);
  return 2.0 * static_cast<double>(rounds * sizeof...(chain) * hn::Lanes(D()));
}

template <size_t... kIndex>
double MultiplyAdd(size_t rounds, std::index_sequence<kIndex...> /*chains*/) {
  return RunChains(rounds, Opaque(kIndex)...);
}

// Enough chains to cover the latency of every multiply-add unit, and few enough to stay in
// registers.
double MultiplyAdd(size_t rounds) {
  return MultiplyAdd(rounds, std::make_index_sequence < HWY_ARCH_ARM_A64 ? 24 : 14 > ());
}

void Read(const float* data, size_t count, size_t streams) {
  const D d;
  constexpr size_t kStep = 64;
  constexpr size_t kAhead = 512;
  const size_t length = count / streams;
  V sum = hn::Zero(d);
  for (size_t i = 0; i < length; i += kStep) {
    for (const float* from = data + i; from < data + count; from += length) {
      const float* ahead = i + kAhead < length ? from + kAhead : from;
      for (size_t line = 0; line < kStep; line += 16) hwy::Prefetch(ahead + line);
      for (size_t j = 0; j < kStep; j += hn::Lanes(d)) sum = hn::Xor(sum, hn::LoadU(d, from + j));
    }
  }
  Keep(sum);
}

void Gelu(const float* x, float* out, size_t count) {
  const D d;
  const V half = hn::Set(d, 0.5f);
  HWY_UNROLL(2)
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    const V v = hn::LoadU(d, x + i);
    const V u =
        hn::Mul(v, hn::MulAdd(hn::Mul(v, v), hn::Set(d, 0.035677408f), hn::Set(d, 0.79788456f)));
    hn::StoreU(hn::Mul(v, hn::MulAdd(hn::Tanh(d, u), half, half)), d, out + i);
  }
}

constexpr Yardsticks kYardsticks = {MultiplyAdd, Read, Gelu};

}  // namespace
}  // namespace sluice::bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::bench {

const Yardsticks& GetYardsticks() {
#define SLUICE_MATCH(target, space) \
  if (strcasecmp(hwy::TargetName(target), AllThreads().backend()) == 0) return space::kYardsticks;
  HWY_VISIT_TARGETS(SLUICE_MATCH)
#undef SLUICE_MATCH
  throw std::invalid_argument("these benchmarks are for CPU backends");
}

}  // namespace sluice::bench
#endif
