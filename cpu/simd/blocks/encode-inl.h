// Rounds tokens to Int8Blocks, whose values are from -127 to 127. Every block format reads this one
// encoding. Scales are f32, so that no range is lost.

#if defined(SLUICE_CPU_SIMD_BLOCKS_ENCODE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BLOCKS_ENCODE_INL_H_
#undef SLUICE_CPU_SIMD_BLOCKS_ENCODE_INL_H_
#else
#define SLUICE_CPU_SIMD_BLOCKS_ENCODE_INL_H_
#endif

#include <hwy/highway.h>

#include <cmath>
#include <cstdint>

#include "cpu/contracts/tokens.h"
#include "cpu/simd/dot_kind.h"
#include "cpu/simd/floats-inl.h"
#include "cpu/simd/subnormals-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// kInHalves is for x86 without VNNI: see Int8Block.
template <bool kInHalves>
class Int8Encoder {
 public:
  // An InputEncoding's `encode`.
  static void Encode(const Matrix& floats, const Tokens& to, size_t first_col) {
    for (size_t row = 0; row < floats.rows; ++row) {
      const auto* x = reinterpret_cast<const float*>(floats.Row(row));
      Int8Block* block = to.Int8BlockAt(row, first_col);
      for (size_t col = 0; col < floats.cols; col += kInt8BlockValues) {
        EncodeBlock(x + col, *block++);
      }
    }
  }

 private:
  static HWY_INLINE void EncodeBlock(const float* x, Int8Block& block) {
    const DF d;
    VBits max_bits = hn::Zero(DBits());
    for (size_t i = 0; i < kInt8BlockValues; i += hn::Lanes(d)) {
      max_bits = hn::Max(max_bits, MagnitudeBits(hn::LoadU(d, x + i)));
    }
    max_bits = hn::MaxOfLanes(DBits(), max_bits);
    const int32_t bits = hn::GetLane(max_bits);
    if (HWY_LIKELY(bits >= PowerBits(-92) && bits < PowerBits(128))) {
      block.SetScale(Quantize(x, FromBits(max_bits), block));
    } else if (bits == 0 || bits >= PowerBits(128)) {
      // No scale can represent an infinity beside finite values, so it is treated as NaN.
      block = {};
      block.SetScale(bits == 0 ? 0 : NAN);
    } else {
      QuantizeTiny(x, FromBits(max_bits), block);
    }
  }

  // The scale may be subnormal. ScaleDown makes it without the CPU's slow path for those, and even
  // if the CPU is set to flush subnormals; cpu/row_scaling.h then brings it back into range before
  // it is used, and only then sets the fields that follow from it.
  static HWY_NOINLINE void QuantizeTiny(const float* x, VF largest, Int8Block& block) {
    const DF d;
    float scaled[kInt8BlockValues];
    for (size_t i = 0; i < kInt8BlockValues; i += hn::Lanes(d)) {
      hn::StoreU(ScaleUp(hn::LoadU(d, x + i)), d, scaled + i);
    }
    const VF scale = ScaleDown(hn::Set(d, Quantize(scaled, ScaleUp(largest), block)));
    block.SetScale(hn::GetLane(ZeroWhere(IsBelow(scale, -100), scale)));
    block.scale = hn::GetLane(scale);
  }

  // `largest` is the greatest magnitude in x, in every lane. Returns the scale.
  static HWY_INLINE float Quantize(const float* x, VF largest, Int8Block& block) {
    const DF d;
    const DBits di;
    const size_t lanes = hn::Lanes(d);
    // Values below largest / 2^9 round to 0. Zeroing them first keeps subnormals from the division.
    const VBits negligible = hn::Sub(Bits(largest), hn::Set(di, 9 << 23));

    // Weighting values 2 and 3 of each quad by 2^16 lets one reduction give both of their sums.
    const auto upper = hn::TestBit(hn::Iota(di, 0), hn::Set(di, 2));

    int32_t totals[2], lowers[2];
    for (size_t half = 0; half < 2; ++half) {
      VBits sum = hn::Zero(di);
      for (size_t i = half * kHalf; i < (half + 1) * kHalf; i += lanes) {
        const VF value = hn::LoadU(d, x + i);
        const MF zero = hn::RebindMask(d, hn::Lt(MagnitudeBits(value), negligible));
        // A division, because 1 / largest could be subnormal.
        const VF unit = hn::Div(ZeroWhere(zero, value), largest);
        const VBits rounded = hn::NearestInt(hn::Mul(unit, hn::Set(d, 127.0f)));
        const hn::Rebind<int8_t, DF> bytes;
        hn::StoreU(hn::DemoteTo(bytes, rounded), bytes, block.values + i);
        sum = hn::Add(sum, rounded);
      }
      const int32_t both = hn::ReduceSum(di, hn::IfThenElse(upper, hn::ShiftLeft<16>(sum), sum));
      lowers[half] = static_cast<int16_t>(both);
      totals[half] = lowers[half] + (both - lowers[half]) / 0x10000;
      block.negated_half_sums[half] = Negated(totals[half], lowers[half]);
    }
    block.negated_sum = Negated(totals[0] + totals[1], lowers[0] + lowers[1]);
    block.first_half_total = static_cast<float>(totals[0]);
    block.total = static_cast<float>(totals[0] + totals[1]);
    return hn::GetLane(largest) * (1.0f / 127);
  }

  // `lower` is the part of `total` that comes from values 0 and 1 of every four.
  static HWY_INLINE uint32_t Negated(int32_t total, int32_t lower) {
    if (!kInHalves) return static_cast<uint32_t>(-total);
    return static_cast<uint32_t>(lower - total) << 16 | static_cast<uint16_t>(-lower);
  }

  static constexpr size_t kHalf = kInt8BlockValues / 2;
};

template <class Instruction>
inline constexpr InputEncoding kInt8Encoding{
    Int8Encoder<Instruction::kKind == DotKind::kMaddubs>::Encode, EncodedFloats::kInt8Scales,
    kInt8RowBytes};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_ENCODE_INL_H_
