// The arithmetic of block weights at fast precision, and its order. A group is 32 inputs, and has
// one run or two. With x for its Int8Block, and dot = dot(codes - zero_point, x.values) of a run:
//
//   a block of 32    sum += (scale * dot - min * x.total) * x.scale
//
//   a block of 256   for each group   dots += (sub_scale * dot, over its runs) * x.scale
//                    for each run     mins += min * (x.total * x.scale)
//                                     sum += dots * the block's own scale - mins
//
// Each dot is an exact integer, and so is its product with the sub-block's scale. That is below
// 2^24, so a kernel may form it in integers or in floats. Every kernel takes the other steps
// through this file, in this order, so the batch size changes no bit.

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
#include "cpu/simd/blocks/formats-inl.h"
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

// When a run's scale, or its sub-block's, is applied.
enum class Scaling {
  kAfter,         // to the run's dot product
  kAfterCheaply,  // the same, and RunScale costs little: tokens share it, or the scales are bytes
  kBefore,        // to the unpacked codes, so that both runs of a group make one dot product
};

// For VNNI's tiles, every format's codes are unpacked around this zero point. Dot::Start is then a
// shift, which leaves the multipliers to the dot products. Q3_K's scaled codes reach 128.
constexpr int VnniZeroPoint(Scaling scaling) { return scaling == Scaling::kBefore ? 127 : 128; }

HWY_INLINE Words Broadcast(const void* word) {
  uint32_t bits;
  std::memcpy(&bits, word, sizeof(bits));
  return Splat(bits);
}

// A run begins with Start, takes one Add for each quad, and ends with EndRun. A group ends with
// EndGroup. A block of 256 ends with AddMin for each run, and EndBlock. Formats that
// agree in these parameters share their register tiles.
template <class Instruction, DotMethod kHow, size_t kRunInputs, bool kWithMin, bool kWithZeroPoint,
          bool kWithSubBlocks, Scaling kWhen>
struct Dot {
  static constexpr DotKind kKind = Instruction::kKind;
  static constexpr DotMethod kMethod = kHow;
  static constexpr size_t kRun = kRunInputs;
  static constexpr size_t kRunsPerGroup = kInt8BlockValues / kRun;
  static constexpr Scaling kScaling = kWhen;
  static constexpr size_t kSumsPerGroup = kScaling == Scaling::kBefore ? 1 : kRunsPerGroup;
  static constexpr bool kHasMin = kWithMin;
  static constexpr bool kHasZeroPoint = kWithZeroPoint;
  static constexpr bool kHasSubBlocks = kWithSubBlocks;
  // Widening the 16-bit sums is a multiplication, which applies a sub-block's scale for free.
  static constexpr bool kScalesAsIntegers =
      kHasSubBlocks && kScaling == Scaling::kAfterCheaply && kMethod == DotMethod::kSumIn16Bits;

  // dot(codes - zero_point, values) = dot(codes, values) - zero_point * sum(values), and the sum
  // starts at that last term. In 16 bits it may then wrap on the way, but it ends in range.
  static HWY_INLINE VBits Start(const Int8Block& x, size_t part, int zero_point) {
    if constexpr (!kHasZeroPoint) return hn::Zero(DBits());
    const Words sums = Splat(kSumsPerGroup == 1 ? x.negated_sum : x.negated_half_sums[part]);
    const auto factor = hn::Set(DHalves(), static_cast<int16_t>(zero_point));
    if constexpr (kKind != DotKind::kMaddubs) {
      return hn::BitCast(DBits(), hn::Mul(sums, Splat(zero_point)));
    } else if constexpr (kMethod == DotMethod::kSumIn16Bits) {
      return hn::BitCast(DBits(), hn::Mul(hn::BitCast(DHalves(), sums), factor));
    } else {
      return hn::WidenMulPairwiseAdd(DBits(), hn::BitCast(DHalves(), sums), factor);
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

  // For Scaling::kBefore. Every result fits its byte, so whole words can be multiplied.
  static HWY_INLINE Words ScaledCodes(Words codes, VF scale) {
    const Words zero = Splat(kHasZeroPoint ? 0x01010101u * VnniZeroPoint(kScaling) : 0);
    return hn::MulAdd(hn::Sub(codes, zero),
                      hn::BitCast(DWords(), hn::ConvertInRangeTo(DBits(), scale)), zero);
  }

  // A run's scale, or its sub-block's, in the form that EndRun takes.
  static HWY_INLINE VF RunScale(VF scale) {
    if constexpr (!kScalesAsIntegers) return scale;
    return hn::BitCast(DF(),
                       hn::DupEven(hn::BitCast(DHalves(), hn::ConvertInRangeTo(DBits(), scale))));
  }

  // The group's product so far. `earlier` is that of the run before, and is ignored in the first.
  // `min` is ignored with sub-blocks.
  static HWY_INLINE VF EndRun(VF earlier, VBits sum, VF scale, VF min, const Int8Block& x,
                              size_t part) {
    const DF d;
    if constexpr (kScalesAsIntegers) {
      sum = hn::WidenMulPairwiseAdd(DBits(), hn::BitCast(DHalves(), sum),
                                    hn::BitCast(DHalves(), scale));
      if (part != 0) sum = hn::Add(sum, Bits(earlier));
      return part + 1 == kRunsPerGroup ? hn::ConvertTo(d, sum) : FromBits(sum);
    }
    if constexpr (kMethod == DotMethod::kSumIn16Bits) sum = Widen(hn::BitCast(DHalves(), sum));
    const VF dot = hn::ConvertTo(d, sum);
    if constexpr (kScaling == Scaling::kBefore) return dot;
    const VF product = part == 0 ? hn::Mul(dot, scale) : hn::MulAdd(dot, scale, earlier);
    if constexpr (!kHasMin || kHasSubBlocks) return product;
    return hn::NegMulAdd(min, hn::Set(d, x.total), product);
  }

  // `total` is the output's sum, or with sub-blocks the block's `dots`, which start at zero. The
  // token's scale may be huge, so it is applied last, or else with headroom.
  static HWY_INLINE VF EndGroup(VF total, VF product, const Int8Block& x) {
    return hn::MulAdd(product, hn::Set(DF(), kHasSubBlocks ? x.reduced_scale : x.scale), total);
  }

  // The block's own scale, in the form that EndBlock takes.
  static HWY_INLINE VF BlockFactor(VF block_scale) {
    return hn::Mul(block_scale, hn::Set(DF(), Int8Block::kDotHeadroom / kHeadroomLeft));
  }

  // `mins` start at zero. `x` is the block's first group.
  static HWY_INLINE VF AddMin(VF mins, VF min, const Int8Block* x, size_t run) {
    const float total =
        kRunsPerGroup == 1 ? x[run].scaled_total : x[run / 2].scaled_half_totals[run % 2];
    return hn::MulAdd(min, hn::Set(DF(), total), mins);
  }

  static HWY_INLINE VF EndBlock(VF sum, VF dots, VF factor, VF mins) {
    if constexpr (!kHasMin) return hn::MulAdd(dots, factor, sum);
    return hn::MulAdd(hn::MulSub(dots, factor, mins), hn::Set(DF(), kHeadroomLeft), sum);
  }

  // The min that makes up for giving a zero point to a format that has none:
  //   scale * code - min = scale * (code - zero_point) - (min - scale * zero_point)
  static HWY_INLINE VF AdjustedMin(VF block_scale, VF scale, VF min, int zero_point) {
    if constexpr (!kHasZeroPoint || !kHasMin) return min;
    return hn::NegMulAdd(scale, hn::Mul(block_scale, hn::Set(DF(), static_cast<float>(zero_point))),
                         min);
  }

 private:
  using DHalves = hn::Repartition<int16_t, DF>;

  // Until the mins are subtracted, a block's dots are kept this much too small.
  static constexpr float kHeadroomLeft = kHasMin ? Int8Block::kMinHeadroom : 1;

  template <class V>
  static HWY_INLINE hn::Vec<DHalves> Pairs(V magnitudes, hn::Vec<DSignedBytes> x) {
    return hn::SatWidenMulPairwiseAdd(DHalves(), hn::BitCast(DBytes(), magnitudes), x);
  }

  static HWY_INLINE VBits Widen(hn::Vec<DHalves> pairs) {
    return hn::WidenMulPairwiseAdd(DBits(), pairs, hn::Set(DHalves(), int16_t{1}));
  }

  // Without it, compilers reorder a chain of integer additions into a tree, whose partial sums do
  // not fit in registers.
  static HWY_INLINE VBits KeepInOrder(VBits sum) { return Opaque(sum); }
};

template <class F>
inline constexpr bool kScaledCodesFitBytes = F::kDtype == SLUICE_Q2_K || F::kDtype == SLUICE_Q3_K;

// How many tokens share the work on each decoded weight.
enum class Sharing { kOneRow, kFewRows, kUnpacked };

// How an instruction multiplies format F. Its operand is code - kSubtract, whose zero point is
// kZeroPoint.
template <class F, class Instruction, Sharing kSharing>
class DotPlan {
  static constexpr DotKind kKind = Instruction::kKind;
  static constexpr bool kShared = kSharing != Sharing::kOneRow;

  static constexpr bool Fits16Bits(int zero_point) {
    return F::kRun / 2 * 127 * HWY_MAX(zero_point, F::kMaxCode - zero_point) <= INT16_MAX;
  }
  static constexpr bool kSigned =
      kKind != DotKind::kVnni && (F::kMaxCode > 127 || (kKind == DotKind::kSdot && kShared));
  // Five-bit codes fit 16-bit sums only around their middle. See AdjustedMin.
  static constexpr bool kCentred = kKind == DotKind::kMaddubs && F::kHasMin && !Fits16Bits(0);
  static constexpr bool kVnniTiles = kKind == DotKind::kVnni && kSharing == Sharing::kUnpacked;
  static constexpr Scaling kScaling = kVnniTiles && kScaledCodesFitBytes<F> ? Scaling::kBefore
                                      : kShared || kHasScalesInBytes<F>     ? Scaling::kAfterCheaply
                                                                            : Scaling::kAfter;
  static constexpr bool kRaised = kVnniTiles && F::kZeroPoint != 0;

 public:
  static constexpr int kSubtract = kSigned   ? F::kZeroPoint
                                   : kRaised ? F::kZeroPoint - VnniZeroPoint(kScaling)
                                             : 0;
  static constexpr int kZeroPoint = kCentred ? (F::kMaxCode + 1) / 2 : F::kZeroPoint - kSubtract;
  static constexpr DotMethod kMethod = kKind != DotKind::kMaddubs ? DotMethod::kInstruction
                                       : kSigned                  ? DotMethod::kMoveSign
                                       : Fits16Bits(kZeroPoint)   ? DotMethod::kSumIn16Bits
                                                                  : DotMethod::kWidenEach;
  using Dots =
      Dot<Instruction, kMethod, F::kRun, F::kHasMin, kZeroPoint != 0, kHasSubBlocks<F>, kScaling>;
  static_assert(!Dots::kScalesAsIntegers || F::kMaxCode <= 63, "its sub-scales must be integers");
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_DOT_INL_H_
