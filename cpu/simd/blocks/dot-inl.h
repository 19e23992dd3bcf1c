// A group of 32 block weights times one token, at fast precision. The group has one run or two:
//
//   product = sum over its runs of scale * dot(codes - zero_point, values) - min * sum(values)
//   total += token_scale * product
//
// The dot product is exact on every target, for any weights. Every kernel takes these steps in the
// same order, so the batch size changes no bit.

#if defined(SLUICE_CPU_SIMD_BLOCKS_DOT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BLOCKS_DOT_INL_H_
#undef SLUICE_CPU_SIMD_BLOCKS_DOT_INL_H_
#else
#define SLUICE_CPU_SIMD_BLOCKS_DOT_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>

#include "cpu/contracts/matmul.h"
#include "cpu/simd/blocks/instructions-inl.h"
#include "cpu/simd/blocks/operations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// How the weights' bytes are multiplied. The last three are for x86 without VNNI, where maddubs
// sums two products in 16 bits, and saturates.
enum class DotMethod {
  kInstruction,  // 1 operation for each quad
  kSumIn16Bits,  // 2: each half of a lane sums half of the run, and is widened once
  kWidenEach,    // 3: for codes up to 129, whose pairs of products still fit
  kMoveSign,     // 4: for signed bytes; multiplies their magnitudes by x with their signs
};

HWY_INLINE Words Broadcast(const void* word) {
  uint32_t bits;
  std::memcpy(&bits, word, sizeof(bits));
  return Splat(bits);
}

// A run begins with Start, takes one Add for each quad, and ends with EndRun. A group ends with
// EndGroup. Formats that agree in these parameters share their register tiles.
template <class Instruction, DotMethod kHow, size_t kRunInputs, bool kWithMin, bool kWithZeroPoint>
struct Dot {
  static constexpr DotMethod kMethod = kHow;
  static constexpr size_t kRun = kRunInputs;
  static constexpr size_t kRunsPerGroup = kInt8BlockValues / kRun;
  static constexpr bool kHasMin = kWithMin;
  static constexpr bool kHasZeroPoint = kWithZeroPoint;

  // dot(codes - zero_point, values) = dot(codes, values) - zero_point * sum(values), and the sum
  // starts at that last term. In 16 bits it may then wrap on the way, but it ends in range.
  static HWY_INLINE VBits Start(const Int8Block& x, size_t part, int zero_point) {
    if constexpr (!kHasZeroPoint) return hn::Zero(DBits());
    const auto factor = hn::Set(DHalves(), static_cast<int16_t>(-zero_point));
    if constexpr (kMethod == DotMethod::kSumIn16Bits) {
      return hn::BitCast(DBits(), hn::Mul(SumsOf(x, part), factor));
    } else {
      return hn::WidenMulPairwiseAdd(DBits(), SumsOf(x, part), factor);
    }
  }

  // x is the same in every lane.
  static HWY_INLINE VBits Add(VBits sum, Words weights, Words x) {
    const auto signed_x = hn::BitCast(DSignedBytes(), x);
    if constexpr (kMethod == DotMethod::kInstruction) {
      return Instruction::Add(sum, weights, x);
    } else if constexpr (kMethod == DotMethod::kMoveSign) {
      const auto w = hn::BitCast(DSignedBytes(), weights);
      return KeepInOrder(
          hn::Add(sum, Widen(Pairs(hn::Abs(w), hn::IfNegativeThenNegOrUndefIfZero(w, signed_x)))));
    } else if constexpr (kMethod == DotMethod::kWidenEach) {
      return KeepInOrder(hn::Add(sum, Widen(Pairs(weights, signed_x))));
    } else {
      return KeepInOrder(
          hn::BitCast(DBits(), hn::Add(hn::BitCast(DHalves(), sum), Pairs(weights, signed_x))));
    }
  }

  // The group's product so far. `earlier` is that of the run before, and is ignored in the first.
  static HWY_INLINE VF EndRun(VF earlier, VBits sum, VF scale, VF min, const Int8Block& x,
                              size_t part) {
    const DF d;
    if constexpr (kMethod == DotMethod::kSumIn16Bits) sum = Widen(hn::BitCast(DHalves(), sum));
    const VF dot = hn::ConvertTo(d, sum);
    const VF product = part == 0 ? hn::Mul(dot, scale) : hn::MulAdd(dot, scale, earlier);
    if constexpr (!kHasMin) return product;
    const VF x_sum =
        kRunsPerGroup == 1 ? hn::Set(d, x.total) : hn::ConvertTo(d, Widen(SumsOf(x, part)));
    return hn::NegMulAdd(min, x_sum, product);
  }

  // The token's scale is applied last: it may be huge, and could overflow an intermediate product.
  static HWY_INLINE VF EndGroup(VF total, VF product, const Int8Block& x) {
    return hn::MulAdd(product, hn::Set(DF(), x.scale), total);
  }

  // The min that makes up for giving a zero point to a format that has none:
  //   scale * code - min = scale * (code - zero_point) - (min - scale * zero_point)
  static HWY_INLINE VF AdjustedMin(VF scale, VF min, int zero_point) {
    if constexpr (!kHasZeroPoint) return min;
    return hn::NegMulAdd(scale, hn::Set(DF(), static_cast<float>(zero_point)), min);
  }

 private:
  using DHalves = hn::Repartition<int16_t, DF>;

  static HWY_INLINE hn::Vec<DHalves> SumsOf(const Int8Block& x, size_t part) {
    return hn::BitCast(DHalves(), Broadcast(kRunsPerGroup == 1 ? &x.sums : &x.half_sums[part]));
  }

  template <class V>
  static HWY_INLINE hn::Vec<DHalves> Pairs(V magnitudes, hn::Vec<DSignedBytes> x) {
    return hn::SatWidenMulPairwiseAdd(DHalves(), hn::BitCast(DBytes(), magnitudes), x);
  }

  static HWY_INLINE VBits Widen(hn::Vec<DHalves> pairs) {
    return hn::WidenMulPairwiseAdd(DBits(), pairs, hn::Set(DHalves(), int16_t{1}));
  }

  // An optimization barrier. Without it, compilers reorder a chain of integer additions into a
  // tree, whose partial sums do not fit in registers.
  static HWY_INLINE VBits KeepInOrder(VBits sum) {
#if HWY_ARCH_X86 && HWY_COMPILER_GCC
    asm("" : "+v"(sum.raw));
#endif
    return sum;
  }
};

// How an instruction multiplies format F. Its operand is code - kSubtract, whose zero point is
// kZeroPoint. kUnpacked says that many rows share each operand, so subtracting is nearly free.
template <class F, class Instruction, bool kUnpacked>
class DotPlan {
  static constexpr DotKind kKind = Instruction::kKind;

  static constexpr bool Fits16Bits(int zero_point) {
    return F::kRun / 2 * 127 * HWY_MAX(zero_point, F::kMaxCode - zero_point) <= INT16_MAX;
  }
  static constexpr bool kSigned =
      kKind != DotKind::kVnni && (F::kMaxCode > 127 || (kKind == DotKind::kSdot && kUnpacked));
  // Five-bit codes fit 16-bit sums only around their middle. See AdjustedMin.
  static constexpr bool kCentred = kKind == DotKind::kMaddubs && F::kHasMin && !Fits16Bits(0);

 public:
  static constexpr int kSubtract = kSigned ? F::kZeroPoint : 0;
  static constexpr int kZeroPoint = kCentred ? (F::kMaxCode + 1) / 2 : F::kZeroPoint - kSubtract;
  static constexpr DotMethod kMethod = kKind != DotKind::kMaddubs ? DotMethod::kInstruction
                                       : kSigned                  ? DotMethod::kMoveSign
                                       : Fits16Bits(kZeroPoint)   ? DotMethod::kSumIn16Bits
                                                                  : DotMethod::kWidenEach;
  using Dots = Dot<Instruction, kMethod, F::kRun, F::kHasMin, kZeroPoint != 0>;
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_DOT_INL_H_
