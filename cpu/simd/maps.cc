// The elementwise kernels: the same loops for every activation and gate.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/maps.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include <hwy/highway.h>

#include "backend/activation_list.h"
#include "cpu/contracts/elementwise.h"
#include "cpu/simd/floats-inl.h"
#include "cpu/simd/pairs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {
namespace {

using pairs::Pair;
using Formula = Pair (*)(pairs::Tag, Pair);
enum class Mode { kActivate, kGate, kClampedGate };

template <class Type>
HWY_INLINE Pair LoadPair(const void* elements, size_t index) {
  const auto* from = static_cast<const typename Type::T*>(elements) + index;
  return hn::Create2(DF(), Type::template LoadHalf<0>(from), Type::template LoadHalf<1>(from));
}

template <class Type>
HWY_INLINE void StorePair(Pair v, typename Type::T* to) {
  Type::StorePair(hn::Get2<0>(v), hn::Get2<1>(v), to);
}

template <class Type, Formula kFormula, Mode kMode>
HWY_INLINE Pair Apply(Pair v, const void* up, size_t i, Gating gating) {
  const pairs::Tag d;
  if constexpr (kMode == Mode::kActivate) return kFormula(d, v);
  if constexpr (kMode == Mode::kGate) return pairs::Mul(kFormula(d, v), LoadPair<Type>(up, i));
  const Pair limit = pairs::Set(d, gating.limit);
  const Pair activated = kFormula(d, pairs::AtMost(v, limit));
  const Pair u =
      pairs::AtLeast(pairs::AtMost(LoadPair<Type>(up, i), limit), pairs::Set(d, -gating.limit));
  return pairs::Mul(activated, pairs::Add(u, pairs::Set(d, gating.up_offset)));
}

template <Formula kFormula, Mode kMode>
HWY_NOINLINE void MapNonTemporal(const void* x, const void* up, float* out, size_t count,
                                 Gating gating) {
  constexpr size_t kPrefetchBytes = 2048;
  for (size_t i = 0; i < count; i += PairLanes()) {
    for (size_t line = 0; line < PairLanes() * sizeof(float); line += kCacheLine) {
      Prefetch(Address(x) + i * sizeof(float) + line + kPrefetchBytes);
    }
    const Pair v = Apply<F32, kFormula, kMode>(LoadPair<F32>(x, i), up, i, gating);
    hn::Stream(hn::Get2<0>(v), DF(), out + i);
    hn::Stream(hn::Get2<1>(v), DF(), out + i + hn::Lanes(DF()));
  }
}

// A software pipeline for the 16-bit types. Widening and rounding make a formula's dependency chain
// too long for a core to overlap with the next one. So each iteration computes one pair of vectors,
// widens the next pair, and rounds and stores the previous one.
template <class Type, Formula kFormula, Mode kMode>
HWY_INLINE void MapPipelined(const void* x, const void* up, typename Type::T* out, size_t count,
                             Gating gating) {
  if (count == 0) return;
  typename Type::T discarded[2 * kMaxLanes];
  auto* to = discarded;
  Pair previous = pairs::Set(pairs::Tag(), 0);
  Pair input = LoadPair<Type>(x, 0);
  for (size_t i = 0; i < count; i += PairLanes()) {
    const Pair result = Apply<Type, kFormula, kMode>(input, up, i, gating);
    input = LoadPair<Type>(x, HWY_MIN(i + PairLanes(), count - PairLanes()));
    StorePair<Type>(previous, to);
    previous = result;
    to = out + i;
  }
  StorePair<Type>(previous, to);
}

template <class Type, Formula kFormula, Mode kMode>
void MapElements(const void* x, const void* up, void* out, size_t count,
                 const MapOptions& options) {
  auto* to = static_cast<typename Type::T*>(out);
  const Gating gating = options.gating;
  if constexpr (hwy::IsSame<Type, F32>()) {
    if (options.non_temporal) return MapNonTemporal<kFormula, kMode>(x, up, to, count, gating);
    HWY_UNROLL(2)
    for (size_t i = 0; i < count; i += PairLanes()) {
      StorePair<F32>(Apply<F32, kFormula, kMode>(LoadPair<F32>(x, i), up, i, gating), to + i);
    }
  } else {
    MapPipelined<Type, kFormula, kMode>(x, up, to, count, gating);
  }
}

template <class From, class To>
void Convert(const void* x, const void* /*up*/, void* out, size_t count,
             const MapOptions& /*options*/) {
  const auto* from = static_cast<const typename From::T*>(x);
  auto* to = static_cast<typename To::T*>(out);
  for (size_t i = 0; i < count; i += hn::Lanes(DF())) To::Store(From::Load(DF(), from + i), to + i);
}

template <class Type>
constexpr MapKernels MakeMaps() {
  MapKernels maps{{}, {}, {}, Convert<Type, F32>, Convert<F32, Type>};
#define SLUICE_FILL(f, formula)                                                            \
  maps.activate[f] = MapElements<Type, pairs::formula<pairs::Tag, Pair>, Mode::kActivate>; \
  maps.gate[f] = MapElements<Type, pairs::formula<pairs::Tag, Pair>, Mode::kGate>;         \
  maps.clamped_gate[f] = MapElements<Type, pairs::formula<pairs::Tag, Pair>, Mode::kClampedGate>;
  SLUICE_ACTIVATIONS(SLUICE_FILL)
#undef SLUICE_FILL
  return maps;
}

}  // namespace

extern constexpr MapKernels kMaps[kFloatTypes] = {MakeMaps<F32>(), MakeMaps<F16>(),
                                                  MakeMaps<BF16>()};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
