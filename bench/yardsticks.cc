#include "bench/yardsticks.h"

#include <stdexcept>
#include <utility>

#include "bench/bench.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/yardsticks.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "cpu/simd/blocks/instructions-inl.h"
#include "cpu/simd/floats/bf16_pairs-inl.h"
#include "sluice/activations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::bench::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;

void Keep(V v) { hwy::PreventElision(hn::ReduceSum(D(), v)); }

// Keeps the compiler from working the chains out, or from merging them.
V Opaque(float value) {
  const volatile float hidden = value;
  return hn::Set(D(), hidden);
}

namespace kernels = cpu::HWY_NAMESPACE;

template <class Type, class... Chain>
HWY_INLINE double RunChains(size_t rounds, Chain... chain) {
  const V factor = Opaque(0.5f);
  for (size_t i = 0; i < rounds; ++i) ((chain = Type::MulAdd(factor, factor, chain)), ...);
  (Keep(chain), ...);
  return 2.0 * Type::kInputsPerElement *
         static_cast<double>(rounds * sizeof...(chain) * hn::Lanes(D()));
}

template <class Type, size_t... kIndex>
double MultiplyAdd(size_t rounds, std::index_sequence<kIndex...> /*chains*/) {
  return RunChains<Type>(rounds, Opaque(kIndex)...);
}

// Enough chains to cover the latency of every multiply-add unit, and few enough to stay in
// registers.
using Chains = std::make_index_sequence<(HWY_ARCH_ARM_A64 ? 24 : 14)>;

template <class Type>
double MultiplyAdd(size_t rounds) {
  return MultiplyAdd<Type>(rounds, Chains());
}

kernels::VBits OpaqueBits(int32_t value) {
  const volatile int32_t hidden = value;
  return hn::Set(kernels::DBits(), hidden);
}

template <class Instruction, class... Chain>
HWY_INLINE double RunDots(size_t rounds, Chain... chain) {
  const kernels::Words bytes = hn::BitCast(kernels::DWords(), OpaqueBits(3));
  // Without a dot product instruction, the least is a multiplication and a 16-bit addition.
  const auto add = [&](kernels::VBits sum) SLUICE_LAMBDA {
    if constexpr (Instruction::kKind != cpu::DotKind::kMaddubs) {
      return Instruction::Add(sum, bytes, bytes);
    } else {
      const hn::Repartition<int16_t, kernels::DF> d;
      const auto pairs = hn::SatWidenMulPairwiseAdd(d, hn::BitCast(kernels::DBytes(), sum),
                                                    hn::BitCast(kernels::DSignedBytes(), bytes));
      return hn::BitCast(kernels::DBits(), hn::Add(hn::BitCast(d, sum), pairs));
    }
  };
  for (size_t i = 0; i < rounds; ++i) ((chain = kernels::Opaque(add(chain))), ...);
  (hwy::PreventElision(hn::ReduceSum(kernels::DBits(), chain)), ...);
  return 8.0 * static_cast<double>(rounds * sizeof...(chain) * hn::Lanes(kernels::DF()));
}

template <class Instruction, size_t... kIndex>
double Int8Dot(size_t rounds, std::index_sequence<kIndex...> /*chains*/) {
  return RunDots<Instruction>(rounds, OpaqueBits(kIndex)...);
}

template <class Instruction>
double Int8Dot(size_t rounds) {
  return Int8Dot<Instruction>(rounds, Chains());
}

void Read(const float* data, size_t count, size_t streams, bool prefetch) {
  const D d;
  constexpr size_t kStep = 64;
  constexpr size_t kAhead = 512;
  const size_t length = count / streams;
  V sum = hn::Zero(d);
  for (size_t i = 0; i < length; i += kStep) {
    for (const float* from = data + i; from < data + count; from += length) {
      const float* ahead = i + kAhead < length ? from + kAhead : from;
      for (size_t line = 0; prefetch && line < kStep; line += 16) hwy::Prefetch(ahead + line);
      for (size_t j = 0; j < kStep; j += hn::Lanes(d)) sum = hn::Xor(sum, hn::LoadU(d, from + j));
    }
  }
  Keep(sum);
}

void Multiply(const float* a, const float* b, float* out, size_t count) {
  const D d;
  HWY_UNROLL(4)
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    hn::StoreU(hn::Mul(hn::LoadU(d, a + i), hn::LoadU(d, b + i)), d, out + i);
  }
}

// Gelu's exponent is x (kLinear + kCubic x^2). Its last product is a step of its own in Horner's
// order; three independent products save that step; so does fusing it into the range reduction.
enum class Order { kHorner, kProducts, kFused };

template <Order kOrder>
void ChainGelus(size_t count) {
  namespace formula = sluice::HWY_NAMESPACE::detail;
  const D d;
  const V linear = hn::Set(d, -2.3022082f);
  const V cubic = hn::Set(d, -0.10294324f);
  const V one = Opaque(1);
  V x = Opaque(30);  // a fixed point
  for (size_t i = 0; i < count; ++i) {
    x = formula::AtLeast(x, hn::Set(d, formula::kGeluLowest));
    const V c = formula::AtMost(x, hn::Set(d, 6.0f));
    const V square = hn::Mul(c, c);
    const V q = hn::MulAdd(cubic, square, linear);
    const V t = kOrder == Order::kHorner
                    ? hn::Mul(c, q)
                    : hn::MulAdd(hn::Mul(cubic, c), square, hn::Mul(linear, c));
    x = hn::Mul(
        x, kOrder == Order::kFused ? formula::Logistic(d, c, q) : formula::Logistic(d, t, one));
  }
  Keep(x);
}

constexpr Yardsticks kYardsticks = {
    MultiplyAdd<kernels::F32>,
    MultiplyAdd<hwy::If<kernels::kHasBf16Dot, kernels::Bf16Pairs, kernels::F32>>,
    Int8Dot<kernels::TargetDot>,
    Int8Dot<kernels::ExtensionDot>,
    Read,
    Multiply,
    ChainGelus<Order::kHorner>,
    ChainGelus<Order::kProducts>,
    ChainGelus<Order::kFused>};

}  // namespace
}  // namespace sluice::bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::bench {

const Yardsticks& GetYardsticks() {
#define SLUICE_MATCH(target, space) \
  if (IsUnderTest(hwy::TargetName(target))) return space::kYardsticks;
  HWY_VISIT_TARGETS(SLUICE_MATCH)
#undef SLUICE_MATCH
  throw std::invalid_argument("these benchmarks are for CPU backends; bench/gpu.py is for a GPU");
}

}  // namespace sluice::bench
#endif
