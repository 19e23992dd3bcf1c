// The two products of strip-inl.h, for Q8_0 and Q4_0 at fast precision.
//
// Scores: each code is multiplied by its block's scale, relative to the key's largest. A key is
// then int16 under one scale, as a row of q is, and their dot product stays in integers to its end.
//
// Values: each weight is multiplied by its key's block scales, and rounded under one scale for the
// head and strip. The codes of two keys are interleaved, so that one multiply-add takes both.

#if defined(SLUICE_CPU_SIMD_ATTENTION_INT16_STRIP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_ATTENTION_INT16_STRIP_INL_H_
#undef SLUICE_CPU_SIMD_ATTENTION_INT16_STRIP_INL_H_
#else
#define SLUICE_CPU_SIMD_ATTENTION_INT16_STRIP_INL_H_
#endif

#include <hwy/highway.h>

#include <cmath>
#include <cstdint>

#include "cpu/contracts/attention.h"
#include "cpu/simd/attention/int16-inl.h"
#include "cpu/simd/attention/strip-inl.h"
#include "cpu/simd/register_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// A vector of one block's codes, less their zero point, from value `first` of the block on.
template <class F>
HWY_INLINE hn::Vec<DInt16> CodesOf(const std::byte* vector, size_t block, size_t first) {
  using Block = along_block::Block<F, along_block::for_int16::DCodes>;
  return hn::PromoteTo(DInt16(), Block(vector, block).Codes(first));
}

// The lower half of each lane of `first`, and then of `second`.
HWY_INLINE hn::Vec<DInt16> LowerHalves(VBits first, VBits second) {
  return hn::ConcatEven(DInt16(), hn::BitCast(DInt16(), second), hn::BitCast(DInt16(), first));
}

// scales[block][key], for a whole strip; and in the row after, each key's largest magnitude.
template <class F>
HWY_NOINLINE void LoadStripScales(VectorList vectors, size_t blocks,
                                  StripScales* HWY_RESTRICT scales) {
  const DF d;
  // All the gathers come first: a vector load of what was just stored in pieces would stall.
  GatherScales<F>(vectors, kStripKeys, blocks, scales);
  for (size_t key = 0; key < kStripKeys; key += hn::Lanes(d)) {
    VBits largest = hn::Zero(DBits());
    for (size_t block = 0; block < blocks; ++block) {
      const VF scale = F16::Load(d, scales[block].halves + key);
      hn::StoreU(scale, d, scales[block].floats + key);
      largest = hn::Max(largest, MagnitudeBits(scale));
    }
    hn::StoreU(FromBits(largest), d, scales[blocks].floats + key);
  }
}

// The bound on both factors of a score, so that no lane's sum can overflow.
HWY_INLINE float ScoreFactorLimit(size_t size) {
  const size_t products = size / hn::Lanes(DF());
  return kInt16Limit * std::sqrt(2.0f / static_cast<float>(products));
}

// Rounds a row of q in place. The int16 take its first half, and their unit its last float.
inline HWY_NOINLINE void RoundRow(float* q, size_t size) {
  const DF d;
  VBits largest = hn::Zero(DBits());
  for (size_t i = 0; i < size; i += hn::Lanes(d)) {
    largest = hn::Max(largest, MagnitudeBits(hn::LoadU(d, q + i)));
  }
  const VF unit = Int16Unit(hn::MaxOfLanes(DBits(), largest), ScoreFactorLimit(size));
  const VF inverse = hn::Div(hn::Set(d, 1.0f), unit);
  for (size_t i = 0; i < size; i += PairLanes()) {
    const VBits first = RoundedToInt16(hn::LoadU(d, q + i), inverse);
    const VBits second = RoundedToInt16(hn::LoadU(d, q + i + hn::Lanes(d)), inverse);
    hn::StoreU(hn::BitCast(d, LowerHalves(first, second)), d, q + i / 2);
  }
  q[size - 1] = hn::GetLane(unit);
}

// As LoadStripScales, but each scale becomes an int16 multiplier, twice in each lane. The row after
// has the unit of each key's multipliers.
template <class F>
HWY_NOINLINE void LoadKeyMultipliers(VectorList keys, size_t blocks, StripScales* scales) {
  const DF d;
  LoadStripScales<F>(keys, blocks, scales);
  const float limit = ScoreFactorLimit(blocks * kCacheBlockValues);
  for (size_t key = 0; key < kStripKeys; key += hn::Lanes(d)) {
    const VF unit = Int16Unit(Bits(hn::LoadU(d, scales[blocks].floats + key)), limit);
    const VF inverse = hn::Div(hn::Set(d, 1.0f), unit);
    for (size_t block = 0; block < blocks; ++block) {
      const VBits rounded = RoundedToInt16(hn::LoadU(d, scales[block].floats + key), inverse);
      hn::StoreU(FromBits(Paired(rounded, rounded)), d, scales[block].floats + key);
    }
    hn::StoreU(unit, d, scales[blocks].floats + key);
  }
}

// As DotOperands, for q from RoundRow and scales from LoadKeyMultipliers.
template <class F>
struct Int16DotOperands : Int16Pairs {
  static constexpr sluice_dtype kDtype = F::kDtype;
  static HWY_INLINE size_t StepValues() { return PairLanes(); }

  HWY_INLINE VBits Left(size_t head, size_t k) const {
    return Bits(hn::LoadU(DF(), q + head * strip.stride + k * hn::Lanes(DF())));
  }
  // The code, as a fraction from -1 to 1, times its block's multiplier.
  HWY_INLINE VBits Right(size_t key, size_t k) const {
    const size_t steps_per_block = kCacheBlockValues / StepValues();
    const size_t block = k / steps_per_block;
    const auto codes =
        CodesOf<F>(strip.vectors[first + key], block, k % steps_per_block * StepValues());
    const auto multiplier =
        hn::BitCast(DInt16(), Broadcast(strip.scales[block].floats + first + key));
    return hn::BitCast(
        DBits(),
        hn::MulFixedPoint15(hn::ShiftLeft<16 - hwy::CeilLog2(F::kMaxCode + 1)>(codes), multiplier));
  }
  HWY_INLINE void Finish(size_t head, size_t key, VBits sum) const {
    hn::StoreU(hn::ConvertTo(DF(), sum), DF(), sums[head] + key * hn::Lanes(DF()));
  }
  HWY_INLINE VF Scores(size_t head, VF totals) const {
    const DF d;
    const VF key_units = hn::LoadU(d, strip.scales[strip.size / kCacheBlockValues].floats + first);
    const float q_unit = q[head * strip.stride + strip.size - 1] * F::kZeroPoint;
    return hn::Mul(hn::Mul(totals, key_units), hn::Set(d, q_unit));
  }

  StripVectors strip;
  const float* q;
  size_t first;
  float (*sums)[4 * kMaxLanes];
};

// The tile's rows are heads, and its two vectors the values from `first` on. A step is two keys.
template <class F>
struct KeyPairOperands : Int16Pairs {
  static constexpr sluice_dtype kDtype = F::kDtype;

  HWY_INLINE VBits Left(size_t head, size_t k) const { return Broadcast(weights[head] + 2 * k); }
  HWY_INLINE VBits Right(size_t vector, size_t k) const {
    const auto a = Codes(2 * k);
    const auto b = Codes(2 * k + 1);
    return hn::BitCast(DBits(), vector == 0 ? hn::InterleaveLower(DInt16(), a, b)
                                            : hn::InterleaveUpper(DInt16(), a, b));
  }
  HWY_INLINE void Finish(size_t head, size_t vector, VBits sum) const {
    hn::StoreU(hn::ConvertTo(DF(), sum), DF(), sums[head] + vector * hn::Lanes(DF()));
  }

  HWY_INLINE size_t Block() const { return first / kCacheBlockValues; }
  HWY_INLINE hn::Vec<DInt16> Codes(size_t key) const {
    return CodesOf<F>(values[key], Block(), first % kCacheBlockValues);
  }

  const int16_t (*weights)[kStripKeys];
  VectorList values;
  size_t first;
  float (*sums)[2 * kMaxLanes];
};

// Interleaving works within each 128 bits, so the tile's two vectors hold groups of four values in
// turn. These indices into both give back the `half`th vector of values.
HWY_INLINE auto InterleavedOrder(size_t half) {
  const DBits d;
  const auto lanes = static_cast<int32_t>(hn::Lanes(d));
  const VBits i = hn::Iota(d, static_cast<int32_t>(half) * lanes);
  const VBits within = hn::Add(hn::ShiftLeft<2>(hn::ShiftRight<3>(i)), hn::And(i, hn::Set(d, 3)));
  const VBits vector = hn::IfThenElseZero(hn::TestBit(i, hn::Set(d, 4)), hn::Set(d, lanes));
  return hn::IndicesFromVec(DF(), hn::Add(within, vector));
}

// As WeighStrip. The strip's padding must have weights of 0.
template <class F, size_t kHeads>
HWY_NOINLINE void WeighStripInt16(const StripVectors& strip, const float* weights, float* sums) {
  const DF d;
  const size_t lanes = hn::Lanes(d);
  const size_t blocks = strip.size / kCacheBlockValues;
  float units[kHeads];
  HWY_ALIGN float scaled[kHeads][kStripKeys];
  for (size_t head = 0; head < kHeads; ++head) {
    const float* own = weights + head * kStripKeys;
    VBits largest = hn::Zero(DBits());
    for (size_t key = 0; key < kStripKeys; key += lanes) {
      const VF product =
          hn::Mul(hn::LoadU(d, own + key), hn::LoadU(d, strip.scales[blocks].floats + key));
      largest = hn::Max(largest, MagnitudeBits(product));
    }
    units[head] = hn::GetLane(Int16Unit(hn::MaxOfLanes(DBits(), largest)));
    const VF inverse = hn::Set(d, 1 / units[head]);
    for (size_t key = 0; key < kStripKeys; key += lanes) {
      hn::StoreU(hn::Mul(hn::LoadU(d, own + key), inverse), d, scaled[head] + key);
    }
  }

  StripPrefetcher<F::kDtype> ahead(strip);
  for (size_t block = 0; block < blocks; ++block) {
    HWY_ALIGN int16_t rounded[kHeads][kStripKeys];
    for (size_t head = 0; head < kHeads; ++head) {
      for (size_t key = 0; key < kStripKeys; key += 2 * lanes) {
        const auto round = [&](size_t at) HWY_ATTR {
          return RoundedToInt16(hn::LoadU(d, scaled[head] + at),
                                hn::LoadU(d, strip.scales[block].floats + at));
        };
        hn::StoreU(LowerHalves(round(key), round(key + lanes)), DInt16(), rounded[head] + key);
      }
    }
    for (size_t offset = 0; offset < kCacheBlockValues; offset += 2 * lanes) {
      const size_t first = block * kCacheBlockValues + offset;
      HWY_ALIGN float tile[kHeads][2 * kMaxLanes];
      RegisterTile<kHeads, 2>::Run(
          Prefetching<KeyPairOperands<F>>{
              {{}, rounded, strip.vectors, first, tile}, ahead, 4 * lanes},
          DivCeil(strip.count, 2));
      HWY_UNROLL(8)
      for (size_t i = 0; i < 2 * kHeads; ++i) {
        const size_t head = i / 2;
        const VF sum = hn::TwoTablesLookupLanes(
            d, hn::LoadU(d, tile[head]), hn::LoadU(d, tile[head] + lanes), InterleavedOrder(i % 2));
        float* to = sums + head * strip.stride + first + i % 2 * lanes;
        hn::StoreU(hn::MulAdd(sum, hn::Set(d, units[head]), hn::LoadU(d, to)), d, to);
      }
    }
  }
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_ATTENTION_INT16_STRIP_INL_H_
