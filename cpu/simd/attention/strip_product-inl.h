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

  static StripProduct ForKeys(const Attention& a) {
    if constexpr (kHasInt16Dot) {
      if (UsesInt16(a, a.k)) return Scoring<Int16DotOperands>().OnBytesOf(a.k.dtype);
    }
    const bool widen = IsBlockFormat(a.k.dtype) || a.k.size % hn::Lanes(DF()) != 0;
    StripProduct product = WithFloatReader(widen ? SLUICE_F32 : a.k.dtype, [](auto reader) {
      return Scoring<DotOperands<decltype(reader)>>();
    });
    product.widen = widen;
    return product;
  }

  static StripProduct ForValues(const Attention& a) {
    if constexpr (kHasInt16Dot) {
      if (UsesInt16(a, a.v)) {
        return StripProduct{{WeighStripInt16<1>, WeighStripInt16<2>, WeighStripInt16<4>}}.OnBytesOf(
            a.v.dtype);
      }
    }
    // x86 has block values here only at full precision, which does not repay a kernel for each.
    const bool widen =
        a.v.size % hn::Lanes(DF()) != 0 || (kHasInt16Dot && IsBlockFormat(a.v.dtype));
    const auto weighing = [&](auto reader) {
      using R = decltype(reader);
      return StripProduct{{WeighStrip<R, 1>, WeighStrip<R, 2>, WeighStrip<R, 4>}, widen};
    };
    if constexpr (kHasInt16Dot) {
      return WithFloatReader(widen ? SLUICE_F32 : a.v.dtype, weighing);
    } else {
      return WithReader(widen ? SLUICE_F32 : a.v.dtype, weighing);
    }
  }

  StripProduct OnBytesOf(sluice_dtype dtype) {
#define SLUICE_MATCH(name)                                  \
  if (dtype == SLUICE_##name) {                             \
    load_scales = LoadStripScales<formats::name>;           \
    if constexpr (SLUICE_##name != SLUICE_Q8_0)             \
      decode = DecodeToBytes<along_block::for_bytes::name>; \
  }
    if constexpr (kHasInt16Dot) {
      SLUICE_CACHE_FORMATS(SLUICE_MATCH)
    }
#undef SLUICE_MATCH
    return *this;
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
  // Whether the strip is widened to f32 first, as when its vectors end in a partial SIMD vector.
  bool widen = false;
  void (*load_scales)(VectorList vectors, size_t blocks, StripScales* scales) = nullptr;
  void (*decode)(VectorList vectors, size_t blocks, std::byte* to, size_t stride) = nullptr;
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_ATTENTION_STRIP_PRODUCT_INL_H_
