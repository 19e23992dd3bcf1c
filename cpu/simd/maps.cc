// The elementwise kernels: one loop for every activation, gate and type.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/maps.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include <hwy/highway.h>

#include "backend/activation_list.h"
#include "cpu/kernels.h"
#include "cpu/simd/floats-inl.h"
#include "sluice/activations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {
namespace {

namespace sn = sluice::HWY_NAMESPACE;

using Formula = VF (*)(DF, VF);
enum class Mode { kActivate, kGate, kClampedGate };

// One vector of a pair.
template <class Type, Formula kFormula, Mode kMode, size_t kHalf>
HWY_INLINE VF Apply(const typename Type::T* x, const typename Type::T* up, VF limit, VF offset) {
  using sn::detail::AtLeast, sn::detail::AtMost;
  const DF d;
  const VF v = Type::template LoadHalf<kHalf>(x);
  if constexpr (kMode == Mode::kActivate) return kFormula(d, v);
  const VF u = Type::template LoadHalf<kHalf>(up);
  if constexpr (kMode == Mode::kGate) return hn::Mul(kFormula(d, v), u);
  const VF clamped = AtLeast(AtMost(u, limit), hn::Neg(limit));
  return hn::Mul(kFormula(d, AtMost(v, limit)), hn::Add(clamped, offset));
}

template <class Type, Formula kFormula, Mode kMode>
void MapElements(const void* x_elements, const void* up_elements, void* out_elements, size_t count,
                 const Gating& gating) {
  using T = typename Type::T;
  const T* x = static_cast<const T*>(x_elements);
  const T* up = static_cast<const T*>(up_elements);
  T* out = static_cast<T*>(out_elements);
  const VF limit = hn::Set(DF(), gating.limit);
  const VF offset = hn::Set(DF(), gating.up_offset);
  for (size_t i = 0; i < count; i += PairLanes()) {
    const VF first = Apply<Type, kFormula, kMode, 0>(x + i, up + i, limit, offset);
    const VF second = Apply<Type, kFormula, kMode, 1>(x + i, up + i, limit, offset);
    Type::StorePair(first, second, out + i);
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
#define SLUICE_FILL(f, formula)                                               \
  maps.activate[f] = MapElements<Type, sn::formula<DF, VF>, Mode::kActivate>; \
  maps.gate[f] = MapElements<Type, sn::formula<DF, VF>, Mode::kGate>;         \
  maps.clamped_gate[f] = MapElements<Type, sn::formula<DF, VF>, Mode::kClampedGate>;
  SLUICE_ACTIVATIONS(SLUICE_FILL)
#undef SLUICE_FILL
  return maps;
}

}  // namespace

extern constexpr MapKernels kMaps[kFloatTypes] = {MakeMaps<F32>(), MakeMaps<F16>(),
                                                  MakeMaps<BF16>()};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
