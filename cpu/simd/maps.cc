// The elementwise kernels: one loop for every activation, gate and type.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/maps.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include <hwy/highway.h>

#include "backend/activation_list.h"
#include "cpu/kernels.h"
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

template <class Type, Formula kFormula, Mode kMode>
void MapElements(const void* x, const void* up, void* out, size_t count, const Gating& gating) {
  const pairs::Tag d;
  const Pair limit = pairs::Set(d, gating.limit);
  const Pair floor = pairs::Set(d, -gating.limit);
  const Pair offset = pairs::Set(d, gating.up_offset);
  for (size_t i = 0; i < count; i += PairLanes()) {
    Pair v = LoadPair<Type>(x, i);
    if constexpr (kMode == Mode::kClampedGate) v = pairs::AtMost(v, limit);
    v = kFormula(d, v);
    if constexpr (kMode != Mode::kActivate) {
      Pair u = LoadPair<Type>(up, i);
      if constexpr (kMode == Mode::kClampedGate) {
        u = pairs::Add(pairs::AtLeast(pairs::AtMost(u, limit), floor), offset);
      }
      v = pairs::Mul(v, u);
    }
    Type::StorePair(hn::Get2<0>(v), hn::Get2<1>(v), static_cast<typename Type::T*>(out) + i);
  }
}

template <class From, class To>
void Convert(const void* x, const void* /*up*/, void* out, size_t count, const Gating& /*gating*/) {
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

void CopyPastCache(const void* from, void* to, size_t bytes) {
  const DF d;
  for (size_t i = 0; i < bytes / sizeof(float); i += hn::Lanes(d)) {
    hn::Stream(hn::Load(d, static_cast<const float*>(from) + i), d, static_cast<float*>(to) + i);
  }
}

extern constexpr MapKernels kMaps[kFloatTypes] = {MakeMaps<F32>(), MakeMaps<F16>(),
                                                  MakeMaps<BF16>()};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
