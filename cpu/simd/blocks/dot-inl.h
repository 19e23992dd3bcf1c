// The int8 dot product of a run of weights with a token, and the rounding of tokens for it. Tokens
// are within +-127. The dot product is exact on every target, for every value of the weights.

#if defined(SLUICE_CPU_SIMD_BLOCKS_DOT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BLOCKS_DOT_INL_H_
#undef SLUICE_CPU_SIMD_BLOCKS_DOT_INL_H_
#else
#define SLUICE_CPU_SIMD_BLOCKS_DOT_INL_H_
#endif

#include <hwy/highway.h>

#include <cfloat>
#include <cstdint>
#include <cstring>

#include "cpu/kernels.h"
#include "cpu/simd/blocks/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

enum class DotKind {
  kPairs,          // x86's maddubs: unsigned by signed bytes, two products to 16 bits
  kUnsignedQuads,  // VNNI: the same, four products to 32 bits
  kSignedQuads,    // Arm's sdot, and Highway's emulation of it
};

#if !HWY_ARCH_X86
inline constexpr DotKind kDotKind = DotKind::kSignedQuads;
#elif HWY_TARGET <= HWY_AVX3_DL || (defined(SLUICE_TEST_NEWER_DOTS) && HWY_TARGET == HWY_SSE2)
inline constexpr DotKind kDotKind = DotKind::kUnsignedQuads;
#else
inline constexpr DotKind kDotKind = DotKind::kPairs;
#endif

// Sums start at -kCentre times the token's sum, which takes the centre off every weight at once.
// With kPairs, a run is summed in 16 bits. That may wrap on the way, but ends in range.
template <class F>
struct Dot {
  using DI = hn::RebindToSigned<DF>;
  using Sum = hn::Vec<DI>;

  static constexpr bool kSumsPairs = kDotKind == DotKind::kPairs && F::kBits < 8;

  static_assert(!kSumsPairs ||
                F::kRun / 2 * 127 * HWY_MAX(F::kCentre, (1 << F::kBits) - 1 - F::kCentre) <=
                    INT16_MAX);
  static_assert(!F::kHasMin || F::kRun == kInt8Values, "an Int8Block has room for one sum");

  // sum + weights . x, where x is the same in every lane.
  static HWY_INLINE Sum Add(Sum sum, Words weights, Words x) {
    const auto signed_w = hn::BitCast(DI8(), weights);
    const auto signed_x = hn::BitCast(DI8(), x);
    if constexpr (kDotKind == DotKind::kSignedQuads) {
      return hn::SumOfMulQuadAccumulate(DI(), signed_w, signed_x, sum);
    } else if constexpr (kDotKind == DotKind::kUnsignedQuads) {
      return hn::SumOfMulQuadAccumulate(DI(), hn::BitCast(DU8(), weights), signed_x, sum);
    } else if constexpr (kSumsPairs) {
      const auto pairs = hn::SatWidenMulPairwiseAdd(DI16(), hn::BitCast(DU8(), weights), signed_x);
      return Pin(hn::BitCast(DI(), hn::Add(hn::BitCast(DI16(), sum), pairs)));
    } else {
      // Two products of 255 and 127 would saturate, but not of 128 and 127: move the sign to x.
      const auto pairs =
          hn::SatWidenMulPairwiseAdd(DI16(), hn::BitCast(DU8(), hn::Abs(signed_w)),
                                     hn::IfNegativeThenNegOrUndefIfZero(signed_w, signed_x));
      return Pin(hn::Add(sum, Widen(pairs)));
    }
  }

  static HWY_INLINE VF Finish(Sum sum) {
    return hn::ConvertTo(DF(), kSumsPairs ? Widen(hn::BitCast(DI16(), sum)) : sum);
  }

  // An Encoder. Scales are f32, so that no range is lost, and a NaN becomes its block's scale.
  static void Encode(const Matrix& floats, const Tokens& to, size_t first_col) {
    for (size_t row = 0; row < floats.rows; ++row) {
      const auto* x = reinterpret_cast<const float*>(floats.Row(row));
      Int8Block* block = to.BlockAt(row, first_col);
      for (size_t col = 0; col < floats.cols; col += kInt8Values) EncodeBlock(x + col, *block++);
    }
  }

 private:
  using DI8 = hn::Repartition<int8_t, DF>;
  using DU8 = hn::Repartition<uint8_t, DF>;
  using DI16 = hn::Repartition<int16_t, DF>;

  static HWY_INLINE Sum Widen(hn::Vec<DI16> pairs) {
    return hn::WidenMulPairwiseAdd(DI(), pairs, hn::Set(DI16(), int16_t{1}));
  }

  // Compilers turn a chain of integer sums into a tree, whose leaves do not fit in registers.
  static HWY_INLINE Sum Pin(Sum sum) {
#if HWY_ARCH_X86 && HWY_COMPILER_GCC
    asm("" : "+v"(sum.raw));
#endif
    return sum;
  }

  static HWY_INLINE void EncodeBlock(const float* x, Int8Block& block) {
    const DF d;
    const DI di;
    const size_t lanes = hn::Lanes(d);
    // As integers, magnitudes keep their order, and NaN is the greatest.
    Sum most = hn::BitCast(di, hn::Set(d, FLT_MIN));
    for (size_t i = 0; i < kInt8Values; i += lanes) {
      most = hn::Max(most, hn::BitCast(di, hn::Abs(hn::LoadU(d, x + i))));
    }
    const VF largest = hn::BitCast(d, hn::MaxOfLanes(di, most));
    block.scale = hn::GetLane(largest) * (1.0f / 127);

    for (size_t run = 0; run < kInt8Values / F::kRun; ++run) {
      Sum sum = hn::Zero(di);
      for (size_t i = run * F::kRun; i < (run + 1) * F::kRun; i += lanes) {
        // The reciprocal of `largest` could overflow.
        const VF unit = hn::Div(hn::LoadU(d, x + i), largest);
        const Sum rounded = hn::NearestInt(hn::Mul(unit, hn::Set(d, 127.0f)));
        const hn::Rebind<int8_t, DF> bytes;
        hn::StoreU(hn::DemoteTo(bytes, rounded), bytes, block.values + i);
        sum = hn::Add(sum, rounded);
      }
      block.starts[run] = StartFor(sum);
      if constexpr (F::kHasMin) {
        block.starts[1] = hwy::BitCastScalar<uint32_t>(static_cast<float>(hn::ReduceSum(di, sum)));
      }
    }
  }

  static HWY_INLINE uint32_t StartFor(Sum sum) {
    const DI d;
    if constexpr (kSumsPairs) {
      const Words starts = hn::BitCast(DWords(), hn::Mul(sum, hn::Set(d, -F::kCentre)));
      const auto upper = hn::TestBit(hn::Iota(DWords(), 0), hn::Set(DWords(), 2u));
      const uint32_t second = hn::ReduceSum(DWords(), hn::IfThenElseZero(upper, starts));
      return ((hn::ReduceSum(DWords(), starts) - second) & 0xFFFF) | second << 16;
    } else {
      return static_cast<uint32_t>(hn::ReduceSum(d, sum)) * static_cast<uint32_t>(-F::kCentre);
    }
  }
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_DOT_INL_H_
