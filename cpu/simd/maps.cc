// The elementwise kernels: the same loops for every activation and gate.
//
// The main loops run a formula as it is. On x86, inputs near zero would take assists there (see
// subnormals-inl.h), so MapNearZero takes over where they occur. Both give the same bits. Checking
// every vector for them would cost ordinary inputs 10% to 25%, so the main loops check a sample,
// and MapNearZero stays on until it has seen none for a long stretch. So a row that is full of them
// takes no assist, and scattered ones take a few before they are noticed.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/maps.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include <hwy/highway.h>

#include "backend/activation_list.h"
#include "cpu/contracts/elementwise.h"
#include "cpu/simd/floats-inl.h"
#include "cpu/simd/near_zero-inl.h"
#include "cpu/simd/pairs-inl.h"
#include "cpu/simd/shared_kernels.h"
#include "cpu/simd/subnormals-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {
namespace {

using pairs::Formula, pairs::Pair;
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

HWY_INLINE Pair ClampGate(Pair gate, Gating gating) {
  return pairs::AtMost(gate, pairs::Set(pairs::Tag(), gating.limit));
}

HWY_INLINE Pair ClampUp(Pair up, Gating gating) {
  const pairs::Tag d;
  const Pair clamped = pairs::AtLeast(ClampGate(up, gating), pairs::Set(d, -gating.limit));
  return pairs::Add(clamped, pairs::Set(d, gating.up_offset));
}

template <class Type, Formula kFormula, Mode kMode>
HWY_INLINE Pair Apply(Pair v, const void* up, size_t i, Gating gating) {
  const pairs::Tag d;
  if constexpr (kMode == Mode::kActivate) return kFormula(d, v);
  if constexpr (kMode == Mode::kGate) return pairs::Mul(kFormula(d, v), LoadPair<Type>(up, i));
  const Pair activated = kFormula(d, ClampGate(v, gating));
  return pairs::Mul(activated, ClampUp(LoadPair<Type>(up, i), gating));
}

HWY_INLINE bool HasTiny(Pair v) {
  return !hn::AllFalse(DF(), hn::Or(IsNonzeroBelow(hn::Get2<0>(v), kTinyExponent),
                                    IsNonzeroBelow(hn::Get2<1>(v), kTinyExponent)));
}

HWY_INLINE Pair MulPairWithoutAssist(Pair a, Pair b) {
  return hn::Create2(DF(), MulWithoutAssist(hn::Get2<0>(a), hn::Get2<0>(b)),
                     MulWithoutAssist(hn::Get2<1>(a), hn::Get2<1>(b)));
}

// A main loop checks the first vector of one pair in this many, starting with the first. The period
// is odd, so that it does not keep to the same columns of rows whose length is a power of two.
constexpr size_t kPairsPerSample = 31;
// Relu2 is only two instructions, so a sample costs it more.
constexpr size_t kPairsPerRelu2Sample = 255;

// MapNearZero hands back to a main loop after this many pairs in a row have nothing near zero.
constexpr int kOrdinaryPairs = 256;

// One elementwise operation: activation kF, computed by kFormula, on elements of Type.
template <class Type, sluice_activation kF, Formula kFormula>
class Mapper {
 public:
  // A MapKernel.
  template <Mode kMode>
  static void Map(const void* x_elements, const void* up_elements, void* out_elements, size_t count,
                  const MapOptions& options) {
    const T* x = static_cast<const T*>(x_elements);
    const T* up = static_cast<const T*>(up_elements);
    T* out = static_cast<T*>(out_elements);
    for (size_t i = 0; i < count;) {
      i += MapOrdinary<kMode>(x + i, up + i, out + i, count - i, options);
      if constexpr (AvoidsAssists(kMode)) {
        if (i == count) return;
        i += MapNearZero<kMode != Mode::kActivate>(x + i, up + i, out + i, count - i,
                                                   options.gating);
      }
    }
  }

 private:
  using T = typename Type::T;

  // Whether the main loop samples its inputs. It need not for f16, which has no value near enough
  // to zero to take an assist.
  static constexpr bool AvoidsAssists(Mode mode) {
    return HWY_ARCH_X86 && !hwy::IsSame<Type, F16>() &&
           (mode != Mode::kActivate || !OnlyComparesNearZero(kF));
  }

  // Samples the vector at element i. Returns whether the main loop should hand over to MapNearZero.
  template <Mode kMode>
  static HWY_INLINE bool MustStop(const T* x, const T* up, size_t i) {
    if constexpr (!AvoidsAssists(kMode)) return false;
    constexpr int kExponent = kMode == Mode::kActivate
                                  ? NearZeroExponent(kF)
                                  : HWY_MAX(NearZeroExponent(kF), kTinyExponent);
    MF found = IsNonzeroBelow(Type::template LoadHalf<0>(x + i), kExponent);
    if constexpr (kMode != Mode::kActivate) {
      found = hn::Or(found, IsNonzeroBelow(Type::template LoadHalf<0>(up + i), kTinyExponent));
    }
    // In any other mode the two loops would give different bits.
    return HWY_UNLIKELY(!hn::AllFalse(DF(), found)) && InDefaultModes();
  }

  // Where a main loop that has just sampled element i takes its next sample, or ends.
  template <Mode kMode>
  static HWY_INLINE size_t NextSample(size_t i, size_t count) {
    constexpr size_t kPairs =
        kF == SLUICE_RELU2 && kMode == Mode::kActivate ? kPairsPerRelu2Sample : kPairsPerSample;
    return AvoidsAssists(kMode) ? HWY_MIN(i + kPairs * PairLanes(), count) : count;
  }

  // This and the main loops below return how many elements they did before they had to stop.
  template <Mode kMode>
  static HWY_NOINLINE size_t MapOrdinary(const T* x, const T* up, T* out, size_t count,
                                         const MapOptions& options) {
    const Gating gating = options.gating;
    if constexpr (hwy::IsSame<Type, F32>()) {
      if (options.non_temporal) return MapNonTemporal<kMode>(x, up, out, count, gating);
      size_t i = 0;
      while (i < count && !MustStop<kMode>(x, up, i)) {
        const size_t end = NextSample<kMode>(i, count);
        HWY_UNROLL(2)
        for (; i < end; i += PairLanes()) {
          StorePair<F32>(Apply<F32, kFormula, kMode>(LoadPair<F32>(x, i), up, i, gating), out + i);
        }
      }
      return i;
    } else {
      return MapPipelined<kMode>(x, up, out, count, gating);
    }
  }

  template <Mode kMode>
  static HWY_NOINLINE size_t MapNonTemporal(const T* x, const T* up, T* out, size_t count,
                                            Gating gating) {
    constexpr size_t kPrefetchBytes = 2048;
    size_t i = 0;
    while (i < count && !MustStop<kMode>(x, up, i)) {
      for (const size_t end = NextSample<kMode>(i, count); i < end; i += PairLanes()) {
        for (size_t line = 0; line < PairLanes() * sizeof(float); line += kCacheLine) {
          Prefetch(Address(x) + i * sizeof(float) + line + kPrefetchBytes);
        }
        const Pair v = Apply<F32, kFormula, kMode>(LoadPair<F32>(x, i), up, i, gating);
        hn::Stream(hn::Get2<0>(v), DF(), out + i);
        hn::Stream(hn::Get2<1>(v), DF(), out + i + hn::Lanes(DF()));
      }
    }
    return i;
  }

  // A software pipeline for the 16-bit types. Widening and rounding make a formula's dependency
  // chain too long for a core to overlap with the next one. So each iteration computes one pair of
  // vectors, widens the next pair, and rounds and stores the previous one.
  template <Mode kMode>
  static HWY_INLINE size_t MapPipelined(const T* x, const T* up, T* out, size_t count,
                                        Gating gating) {
    T discarded[2 * kMaxLanes];
    T* to = discarded;
    Pair previous = pairs::Set(pairs::Tag(), 0);
    Pair input = LoadPair<Type>(x, 0);
    size_t i = 0;
    while (i < count && !MustStop<kMode>(x, up, i)) {
      for (const size_t end = NextSample<kMode>(i, count); i < end; i += PairLanes()) {
        const Pair result = Apply<Type, kFormula, kMode>(input, up, i, gating);
        input = LoadPair<Type>(x, HWY_MIN(i + PairLanes(), count - PairLanes()));
        StorePair<Type>(previous, to);
        previous = result;
        to = out + i;
      }
    }
    StorePair<Type>(previous, to);
    return i;
  }

  // Maps any inputs without an assist. Returns how many elements it did.
  template <bool kGated>
  static HWY_NOINLINE size_t MapNearZero(const T* x, const T* up, T* out, size_t count,
                                         Gating gating) {
    const bool clamps = kGated && !gating.Plain();
    size_t i = 0;
    for (int ordinary = 0; i < count && ordinary < kOrdinaryPairs; i += PairLanes()) {
      Pair v = LoadPair<Type>(x, i);
      if (clamps) v = ClampGate(v, gating);
      bool near_zero = false;
      v = ActivateWithoutAssist<kF, kFormula>(v, near_zero);
      if constexpr (kGated) {
        Pair u = LoadPair<Type>(up, i);
        if (clamps) u = ClampUp(u, gating);
        near_zero = near_zero || HasTiny(v) || HasTiny(u);
        v = near_zero ? MulPairWithoutAssist(v, u) : pairs::Mul(v, u);
      }
      StorePair<Type>(v, out + i);
      ordinary = near_zero ? 0 : ordinary + 1;
    }
    return i;
  }
};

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
#define SLUICE_FILL(f, formula)                                  \
  {                                                              \
    using M = Mapper<Type, f, pairs::formula<pairs::Tag, Pair>>; \
    maps.activate[f] = M::template Map<Mode::kActivate>;         \
    maps.gate[f] = M::template Map<Mode::kGate>;                 \
    maps.clamped_gate[f] = M::template Map<Mode::kClampedGate>;  \
  }
  SLUICE_ACTIVATIONS(SLUICE_FILL)
#undef SLUICE_FILL
  return maps;
}

}  // namespace

const MapKernels* Maps() {
#if SLUICE_SHARES_KERNELS(HWY_AVX3_DL | HWY_AVX3_ZEN4, HWY_AVX3)
  return N_AVX3::Maps();
#else
  static constexpr MapKernels kMaps[] = {MakeMaps<F32>(), MakeMaps<F16>(), MakeMaps<BF16>()};
  return kMaps;
#endif
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
