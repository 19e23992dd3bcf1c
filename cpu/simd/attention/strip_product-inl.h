// Chooses the products of the kernel for few queries.

#if defined(SLUICE_CPU_SIMD_ATTENTION_STRIP_PRODUCT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_ATTENTION_STRIP_PRODUCT_INL_H_
#undef SLUICE_CPU_SIMD_ATTENTION_STRIP_PRODUCT_INL_H_
#else
#define SLUICE_CPU_SIMD_ATTENTION_STRIP_PRODUCT_INL_H_
#endif

#include <hwy/highway.h>

#include "cpu/contracts/attention.h"
#include "cpu/simd/attention/int16_strip-inl.h"
#include "cpu/simd/attention/strip-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// One of a strip's two products, for one call's keys or values.
struct StripProduct {
  using Kernel = void (*)(const StripVectors& strip, const float* from, float* to);

  template <class Operands>
  static StripProduct Scoring() {
    return {{ScoreStrip<Operands, 1>, ScoreStrip<Operands, 2>, ScoreStrip<Operands, 4>}};
  }
  template <class F>
  static StripProduct ScoringInt16() {
    StripProduct product = Scoring<Int16DotOperands<F>>();
    product.load_scales = LoadKeyMultipliers<F>;
    return product;
  }
  template <class F>
  static StripProduct WeighingInt16() {
    return {{WeighStripInt16<F, 1>, WeighStripInt16<F, 2>, WeighStripInt16<F, 4>},
            LoadStripScales<F>};
  }

  static StripProduct ForKeys(const Attention& a) {
    if constexpr (kHasInt16Dot) {
      if (UsesInt16(a, a.k)) {
        return a.k.dtype == SLUICE_Q8_0 ? ScoringInt16<along_block::for_int16::Q8_0>()
                                        : ScoringInt16<along_block::for_int16::Q4_0>();
      }
    }
    const bool widen = !IsFloat(a.k.dtype) || a.k.size % hn::Lanes(DF()) != 0;
    StripProduct product = WithFloatReader(widen ? SLUICE_F32 : a.k.dtype, [](auto reader) {
      return Scoring<DotOperands<decltype(reader)>>();
    });
    product.widen = widen;
    return product;
  }

  static StripProduct ForValues(const Attention& a) {
    if constexpr (kHasInt16Dot) {
      if (UsesInt16(a, a.v)) {
        return a.v.dtype == SLUICE_Q8_0 ? WeighingInt16<along_block::for_int16::Q8_0>()
                                        : WeighingInt16<along_block::for_int16::Q4_0>();
      }
    }
    const bool widen = a.v.size % hn::Lanes(DF()) != 0;
    return WithReader(widen ? SLUICE_F32 : a.v.dtype, [&](auto reader) {
      using R = decltype(reader);
      return StripProduct{{WeighStrip<R, 1>, WeighStrip<R, 2>, WeighStrip<R, 4>}, nullptr, widen};
    });
  }

  // `from` and `to` have a row for each head, that many floats apart.
  void Run(const StripVectors& strip, size_t heads, const float* from, size_t from_stride,
           float* to, size_t to_stride) const {
    for (size_t head = 0; head < heads;) {
      const size_t left = heads - head;
      const size_t kernel = left >= kSharingHeads ? 2 : left >= 2 ? 1 : 0;
      kernels[kernel](strip, from + head * from_stride, to + head * to_stride);
      head += size_t{1} << kernel;
    }
  }

  Kernel kernels[3];  // for 1, 2 and 4 heads
  void (*load_scales)(VectorList vectors, size_t blocks, StripScales* scales) = nullptr;
  // Whether the strip is widened to f32 first, as when its vectors end in a partial SIMD vector.
  bool widen = false;
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_ATTENTION_STRIP_PRODUCT_INL_H_
