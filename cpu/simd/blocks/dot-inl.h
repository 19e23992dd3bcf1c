// The int8 dot product of a run of weights with a token, and the quantization of tokens for it. A
// token's values are from -127 to 127. The dot product is exact on every target, for any weights.

#if defined(SLUICE_CPU_SIMD_BLOCKS_DOT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BLOCKS_DOT_INL_H_
#undef SLUICE_CPU_SIMD_BLOCKS_DOT_INL_H_
#else
#define SLUICE_CPU_SIMD_BLOCKS_DOT_INL_H_
#endif

#include <hwy/highway.h>

#include <cmath>
#include <cstdint>
#include <cstring>

#include "cpu/contracts/matmul.h"
#include "cpu/simd/blocks/panel-inl.h"
#include "cpu/simd/dot_instructions-inl.h"
#include "cpu/simd/subnormals-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// A run's dot product starts at the token's zero_point_correction, takes one Add for each quad, and
// ends with Finish.
template <class F>
struct Dot {
  using DI = hn::RebindToSigned<DF>;
  using Sum = hn::Vec<DI>;

  // With maddubs, codes of under 8 bits are summed in the two 16-bit halves of each lane, and
  // widened once for each run. Each half sums kRun / 2 products. Since it starts at the zero
  // point's correction, it stays within the bound below.
  static constexpr bool kSumsIn16Bits = kDotKind == DotKind::kMaddubs && F::kBits < 8;

  static_assert(!kSumsIn16Bits ||
                F::kRun / 2 * 127 *
                        HWY_MAX(F::kByteZeroPoint, (1 << F::kBits) - 1 - F::kByteZeroPoint) <=
                    INT16_MAX);
  static_assert(!F::kHasMin || F::kRun == kInt8BlockValues, "an Int8Block has room for one sum");

  // sum + dot(weights, x) in each lane, over its four bytes. x is the same in every lane.
  static HWY_INLINE Sum Add(Sum sum, Words weights, Words x) {
    const auto signed_w = hn::BitCast(DI8(), weights);
    const auto signed_x = hn::BitCast(DI8(), x);
    if constexpr (kDotKind == DotKind::kSdot) {
      return hn::SumOfMulQuadAccumulate(DI(), signed_w, signed_x, sum);
    } else if constexpr (kDotKind == DotKind::kVnni) {
      return hn::SumOfMulQuadAccumulate(DI(), hn::BitCast(DU8(), weights), signed_x, sum);
    } else if constexpr (kSumsIn16Bits) {
      const auto pairs = hn::SatWidenMulPairwiseAdd(DI16(), hn::BitCast(DU8(), weights), signed_x);
      return KeepInOrder(hn::BitCast(DI(), hn::Add(hn::BitCast(DI16(), sum), pairs)));
    } else {
      // Two products of 255 and 127 would saturate, but not of 128 and 127: move the sign to x.
      const auto pairs =
          hn::SatWidenMulPairwiseAdd(DI16(), hn::BitCast(DU8(), hn::Abs(signed_w)),
                                     hn::IfNegativeThenNegOrUndefIfZero(signed_w, signed_x));
      return KeepInOrder(hn::Add(sum, Widen(pairs)));
    }
  }

  static HWY_INLINE VF Finish(Sum sum) {
    return hn::ConvertTo(DF(), kSumsIn16Bits ? Widen(hn::BitCast(DI16(), sum)) : sum);
  }

  // An InputEncoding's `encode`. Scales are f32, so that no range is lost.
  static void Encode(const Matrix& floats, const Tokens& to, size_t first_col) {
    for (size_t row = 0; row < floats.rows; ++row) {
      const auto* x = reinterpret_cast<const float*>(floats.Row(row));
      Int8Block* block = to.Int8BlockAt(row, first_col);
      for (size_t col = 0; col < floats.cols; col += kInt8BlockValues)
        EncodeBlock(x + col, *block++);
    }
  }

 private:
  using DI8 = hn::Repartition<int8_t, DF>;
  using DU8 = hn::Repartition<uint8_t, DF>;
  using DI16 = hn::Repartition<int16_t, DF>;

  static HWY_INLINE Sum Widen(hn::Vec<DI16> pairs) {
    return hn::WidenMulPairwiseAdd(DI(), pairs, hn::Set(DI16(), int16_t{1}));
  }

  // An optimization barrier. Without it, compilers reorder a chain of integer additions into a
  // tree, whose partial sums do not fit in registers.
  static HWY_INLINE Sum KeepInOrder(Sum sum) {
#if HWY_ARCH_X86 && HWY_COMPILER_GCC
    asm("" : "+v"(sum.raw));
#endif
    return sum;
  }

  static HWY_INLINE void EncodeBlock(const float* x, Int8Block& block) {
    const DF d;
    VBits max_bits = hn::Zero(DBits());
    for (size_t i = 0; i < kInt8BlockValues; i += hn::Lanes(d)) {
      max_bits = hn::Max(max_bits, MagnitudeBits(hn::LoadU(d, x + i)));
    }
    max_bits = hn::MaxOfLanes(DBits(), max_bits);
    const int32_t bits = hn::GetLane(max_bits);
    if (HWY_LIKELY(bits >= PowerBits(-100) && bits < PowerBits(128))) {
      Quantize(x, FromBits(max_bits), block);
    } else if (bits == 0 || bits >= PowerBits(128)) {
      // No scale can represent an infinity beside finite values, so it is treated as NaN.
      block = {{}, bits == 0 ? 0 : NAN, {}};
    } else {
      QuantizeTiny(x, FromBits(max_bits), block);
    }
  }

  // The scale may be subnormal. ScaleDown makes it without the CPU's slow path for those, and even
  // if the CPU is set to flush subnormals; cpu/row_scaling.h then brings it back into range before
  // it is used.
  static HWY_NOINLINE void QuantizeTiny(const float* x, VF largest, Int8Block& block) {
    const DF d;
    float scaled[kInt8BlockValues];
    for (size_t i = 0; i < kInt8BlockValues; i += hn::Lanes(d)) {
      hn::StoreU(ScaleUp(hn::LoadU(d, x + i)), d, scaled + i);
    }
    Quantize(scaled, ScaleUp(largest), block);
    block.scale = hn::GetLane(ScaleDown(hn::Set(d, block.scale)));
  }

  // `largest` is the greatest magnitude in x, in every lane.
  static HWY_INLINE void Quantize(const float* x, VF largest, Int8Block& block) {
    const DF d;
    const DI di;
    const size_t lanes = hn::Lanes(d);
    block.scale = hn::GetLane(largest) * (1.0f / 127);
    // Values below largest / 2^9 round to 0. Zeroing them first keeps subnormals from the division.
    const VBits negligible = hn::Sub(Bits(largest), hn::Set(di, 9 << 23));

    for (size_t run = 0; run < kInt8BlockValues / F::kRun; ++run) {
      Sum sum = hn::Zero(di);
      for (size_t i = run * F::kRun; i < (run + 1) * F::kRun; i += lanes) {
        const VF value = hn::LoadU(d, x + i);
        const MF zero = hn::RebindMask(d, hn::Lt(MagnitudeBits(value), negligible));
        // A division, because 1 / largest could be subnormal.
        const VF unit = hn::Div(ZeroWhere(zero, value), largest);
        const Sum rounded = hn::NearestInt(hn::Mul(unit, hn::Set(d, 127.0f)));
        const hn::Rebind<int8_t, DF> bytes;
        hn::StoreU(hn::DemoteTo(bytes, rounded), bytes, block.values + i);
        sum = hn::Add(sum, rounded);
      }
      block.zero_point_correction[run] = ZeroPointCorrection(sum);
      if constexpr (F::kHasMin) {
        block.zero_point_correction[Int8Block::kSumIndex] =
            hwy::BitCastScalar<uint32_t>(static_cast<float>(hn::ReduceSum(di, sum)));
      }
    }
  }

  // -kByteZeroPoint times the sum of a run's values, which are spread over the lanes of `sum`. With
  // kSumsIn16Bits it is two 16-bit corrections: the lower for values 0 and 1 of every quad, and the
  // upper for values 2 and 3.
  static HWY_INLINE uint32_t ZeroPointCorrection(Sum sum) {
    const DI d;
    if constexpr (kSumsIn16Bits) {
      const Words terms = hn::BitCast(DWords(), hn::Mul(sum, hn::Set(d, -F::kByteZeroPoint)));
      const auto upper = hn::TestBit(hn::Iota(DWords(), 0), hn::Set(DWords(), 2u));
      const uint32_t second = hn::ReduceSum(DWords(), hn::IfThenElseZero(upper, terms));
      return ((hn::ReduceSum(DWords(), terms) - second) & 0xFFFF) | second << 16;
    } else {
      return static_cast<uint32_t>(hn::ReduceSum(d, sum)) *
             static_cast<uint32_t>(-F::kByteZeroPoint);
    }
  }
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_DOT_INL_H_
