// The two products of strip-inl.h, for block caches at fast precision. They read codes as signed
// bytes, where Q8_0 has them. Other formats are decoded to that first, once for all heads.
//
// Scores: a block's dot product with q is an exact integer, which its scale then multiplies. Keys
// may have a few channels that are far larger than the rest, so nothing of them is rounded.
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

#include <cstdint>

#include "cpu/contracts/attention.h"
#include "cpu/simd/attention/int16-inl.h"
#include "cpu/simd/attention/strip-inl.h"
#include "cpu/simd/register_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

inline constexpr size_t kByteBlock = formats::Q8_0::Fields::kBytes;
inline constexpr size_t kBytesAt = kOffsetOf<formats::Q8_0, formats::Q8_0::Codes>;

// A vector of one block's codes, from value `first` of the block on.
HWY_INLINE hn::Vec<DInt16> CodesOf(const std::byte* vector, size_t block, size_t first) {
  const auto* codes = reinterpret_cast<const int8_t*>(vector + block * kByteBlock + kBytesAt);
  return hn::PromoteTo(DInt16(), hn::LoadU(hn::Rebind<int8_t, DInt16>(), codes + first));
}

// Writes the codes of a whole strip where CodesOf reads them, in vectors that are `stride` apart.
template <class F>
HWY_NOINLINE void DecodeToBytes(VectorList vectors, size_t blocks, std::byte* HWY_RESTRICT to,
                                size_t stride) {
  const along_block::for_bytes::DCodes d;
  for (size_t block = 0; block < blocks; ++block) {
    auto* codes = reinterpret_cast<int8_t*>(to + block * kByteBlock + kBytesAt);
    HWY_UNROLL(4)
    for (size_t key = 0; key < kStripKeys; ++key) {
      const along_block::Block<F, along_block::for_bytes::DCodes> from(vectors[key], block);
      for (size_t i = 0; i < kCacheBlockValues; i += hn::Lanes(d)) {
        hn::StoreU(from.Codes(i), d, codes + key * stride + i);
      }
    }
  }
}

// The lower half of each lane of `first`, and then of `second`.
HWY_INLINE hn::Vec<DInt16> LowerHalves(VBits first, VBits second) {
  return hn::ConcatEven(DInt16(), hn::BitCast(DInt16(), second), hn::BitCast(DInt16(), first));
}

template <class F>
HWY_NOINLINE void LoadStripScales(VectorList vectors, size_t blocks, StripScales* scales) {
  GatherScales<F>(vectors, kStripKeys, blocks, scales);
}

// Rounds a row of q in place. The int16 take its first half, the sums of their blocks the next
// floats, and their unit the last.
inline HWY_NOINLINE void RoundRow(float* q, size_t size) {
  const DF d;
  VBits largest = hn::Zero(DBits());
  for (size_t i = 0; i < size; i += hn::Lanes(d)) {
    largest = hn::Max(largest, MagnitudeBits(hn::LoadU(d, q + i)));
  }
  const VF unit = Int16Unit(hn::MaxOfLanes(DBits(), largest));
  const VF inverse = hn::Div(hn::Set(d, 1.0f), unit);
  for (size_t i = 0; i < size; i += PairLanes()) {
    const VBits first = RoundedToInt16(hn::LoadU(d, q + i), inverse);
    const VBits second = RoundedToInt16(hn::LoadU(d, q + i + hn::Lanes(d)), inverse);
    hn::StoreU(hn::BitCast(d, LowerHalves(first, second)), d, q + i / 2);
  }
  for (size_t block = 0; block < size / kCacheBlockValues; ++block) {
    const VF sums = SumOfPairs(q + block * kCacheBlockValues / 2, kCacheBlockValues / PairLanes(),
                               hn::Lanes(d));
    q[size / 2 + block] = hn::ReduceSum(d, sums);
  }
  q[size - 1] = hn::GetLane(unit);
}

// As DotOperands, for q from RoundRow. A step is a block.
struct Int16DotOperands : WithoutPrefetch {
  static constexpr sluice_dtype kDtype = SLUICE_Q8_0;
  static HWY_INLINE size_t StepValues() { return kCacheBlockValues; }

  struct KeyBlock {
    const std::byte* vector;
    size_t index;
    const float& scale;
  };

  static HWY_INLINE VF Start(size_t /*head*/, size_t /*key*/) { return hn::Zero(DF()); }
  HWY_INLINE const float* Left(size_t head, size_t block) const {
    return q + head * strip.stride + block * kCacheBlockValues / 2;
  }
  HWY_INLINE KeyBlock Right(size_t key, size_t block) const {
    return {strip.vectors[first + key], block, strip.scales[block].scales[first + key]};
  }
  static HWY_INLINE VF MulAdd(const float* pairs, KeyBlock key, VF sum) {
    const auto products = [&](size_t at) SLUICE_LAMBDA {
      return hn::WidenMulPairwiseAdd(DBits(),
                                     hn::BitCast(DInt16(), hn::LoadU(DF(), pairs + at / 2)),
                                     CodesOf(key.vector, key.index, at));
    };
    VBits dot = products(0);
    for (size_t at = PairLanes(); at < kCacheBlockValues; at += PairLanes()) {
      dot = hn::Add(dot, products(at));
    }
    return hn::MulAdd(hn::ConvertTo(DF(), dot), hn::Set(DF(), key.scale), sum);
  }
  HWY_INLINE void Finish(size_t head, size_t key, VF sum) const {
    hn::StoreU(sum, DF(), sums[head] + key * hn::Lanes(DF()));
  }
  HWY_INLINE VF Scores(size_t head, VF totals) const {
    const DF d;
    const float* own = q + head * strip.stride;
    for (size_t block = 0; strip.has_mins && block < strip.size / kCacheBlockValues; ++block) {
      totals = hn::NegMulAdd(hn::LoadU(d, strip.scales[block].mins + first),
                             hn::Set(d, own[strip.size / 2 + block]), totals);
    }
    return hn::Mul(totals, hn::Set(d, own[strip.size - 1]));
  }

  StripVectors strip;
  const float* q;
  size_t first;
  float (*sums)[4 * kMaxLanes];
};

// The tile's rows are heads, and its two vectors the values from `first` on. A step is two keys.
struct KeyPairOperands : Int16Pairs {
  static constexpr sluice_dtype kDtype = SLUICE_Q8_0;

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
    return CodesOf(values[key], Block(), first % kCacheBlockValues);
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

HWY_INLINE float WeighMins(const float* weights, const StripScales& block) {
  const DF d;
  VF sum = hn::Zero(d);
  for (size_t key = 0; key < kStripKeys; key += hn::Lanes(d)) {
    sum = hn::MulAdd(hn::LoadU(d, weights + key), hn::LoadU(d, block.mins + key), sum);
  }
  return hn::ReduceSum(d, sum);
}

// As WeighStrip. The strip's padding must have weights of 0.
template <size_t kHeads>
HWY_NOINLINE void WeighStripInt16(const StripVectors& strip, const float* weights, float* sums) {
  const DF d;
  const size_t lanes = hn::Lanes(d);
  const size_t blocks = strip.size / kCacheBlockValues;
  HWY_ALIGN float largest_scales[kStripKeys];
  for (size_t key = 0; key < kStripKeys; key += lanes) {
    VBits largest = hn::Zero(DBits());
    for (size_t block = 0; block < blocks; ++block) {
      largest = hn::Max(largest, MagnitudeBits(hn::LoadU(d, strip.scales[block].scales + key)));
    }
    hn::StoreU(FromBits(largest), d, largest_scales + key);
  }
  float units[kHeads];
  HWY_ALIGN float scaled[kHeads][kStripKeys];
  for (size_t head = 0; head < kHeads; ++head) {
    const float* own = weights + head * kStripKeys;
    VBits largest = hn::Zero(DBits());
    for (size_t key = 0; key < kStripKeys; key += lanes) {
      const VF product = hn::Mul(hn::LoadU(d, own + key), hn::LoadU(d, largest_scales + key));
      largest = hn::Max(largest, MagnitudeBits(product));
    }
    units[head] = hn::GetLane(Int16Unit(hn::MaxOfLanes(DBits(), largest)));
    const VF inverse = hn::Set(d, 1 / units[head]);
    for (size_t key = 0; key < kStripKeys; key += lanes) {
      hn::StoreU(hn::Mul(hn::LoadU(d, own + key), inverse), d, scaled[head] + key);
    }
  }

  StripPrefetcher<KeyPairOperands::kDtype> ahead(strip);
  for (size_t block = 0; block < blocks; ++block) {
    HWY_ALIGN int16_t rounded[kHeads][kStripKeys];
    float mins[kHeads] = {};
    for (size_t head = 0; head < kHeads; ++head) {
      if (strip.has_mins) mins[head] = WeighMins(weights + head * kStripKeys, strip.scales[block]);
      for (size_t key = 0; key < kStripKeys; key += 2 * lanes) {
        const auto round = [&](size_t at) HWY_ATTR {
          return RoundedToInt16(hn::LoadU(d, scaled[head] + at),
                                hn::LoadU(d, strip.scales[block].scales + at));
        };
        hn::StoreU(LowerHalves(round(key), round(key + lanes)), DInt16(), rounded[head] + key);
      }
    }
    for (size_t offset = 0; offset < kCacheBlockValues; offset += 2 * lanes) {
      const size_t first = block * kCacheBlockValues + offset;
      HWY_ALIGN float tile[kHeads][2 * kMaxLanes];
      RegisterTile<kHeads, 2>::Run(
          Prefetching<KeyPairOperands>{{{}, rounded, strip.vectors, first, tile}, ahead, 4 * lanes},
          DivCeil(strip.count, 2));
      HWY_UNROLL(8)
      for (size_t i = 0; i < 2 * kHeads; ++i) {
        const size_t head = i / 2;
        const VF sum = hn::TwoTablesLookupLanes(
            d, hn::LoadU(d, tile[head]), hn::LoadU(d, tile[head] + lanes), InterleavedOrder(i % 2));
        float* to = sums + head * strip.stride + first + i % 2 * lanes;
        hn::StoreU(hn::MulAdd(sum, hn::Set(d, units[head]),
                              hn::Sub(hn::LoadU(d, to), hn::Set(d, mins[head]))),
                   d, to);
      }
    }
  }
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_ATTENTION_INT16_STRIP_INL_H_
