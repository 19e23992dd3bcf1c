// The weighted sum of a strip of Q8_0 or Q4_0 values at fast precision, for few queries.
//
// Each weight is multiplied by its key's block scales, and rounded to int16 under one scale for the
// head and strip. The codes of two keys are interleaved, so that one multiply-add takes both.

#if defined(SLUICE_CPU_SIMD_ATTENTION_INT16_VALUES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_ATTENTION_INT16_VALUES_INL_H_
#undef SLUICE_CPU_SIMD_ATTENTION_INT16_VALUES_INL_H_
#else
#define SLUICE_CPU_SIMD_ATTENTION_INT16_VALUES_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "cpu/contracts/attention.h"
#include "cpu/simd/attention/int16-inl.h"
#include "cpu/simd/attention/strip-inl.h"
#include "cpu/simd/register_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// The tile's rows are heads, and its two vectors the values from `first` on. A step is two keys.
template <class F>
struct KeyPairOperands : Int16Pairs {
  HWY_INLINE void BeforeStep(size_t k) const {
    Prefetch(ahead[2 * k] + Block() * BlockOf(F::kDtype).bytes);
    Prefetch(ahead[2 * k + 1] + Block() * BlockOf(F::kDtype).bytes);
  }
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
    const along_block::Block<F, along_block::for_int16::DCodes> block(values[key], Block());
    return hn::PromoteTo(DInt16(), block.Codes(first % kCacheBlockValues));
  }

  const int16_t (*weights)[kStripKeys];
  VectorList values;
  const uintptr_t* ahead;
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

// scales[block][key], for a whole strip; and in the row after, each key's largest magnitude.
template <class F>
HWY_NOINLINE void LoadValueScales(VectorList values, size_t blocks,
                                  ValueScales* HWY_RESTRICT scales) {
  const DF d;
  // All the gathers come first: a vector load of what was just stored in pieces would stall.
  for (size_t block = 0; block < blocks; ++block) {
    GatherScales<F>(values, kStripKeys, block, scales[block].halves);
  }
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

// As WeighStrip. The strip's padding must have weights of 0.
template <class F, size_t kHeads>
HWY_NOINLINE void WeighStripInt16(const StripValues& strip, const float* weights, float* sums) {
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

  for (size_t block = 0; block < blocks; ++block) {
    HWY_ALIGN int16_t rounded[kHeads][kStripKeys];
    for (size_t head = 0; head < kHeads; ++head) {
      for (size_t key = 0; key < kStripKeys; key += 2 * lanes) {
        const auto round = [&](size_t at) HWY_ATTR {
          return hn::BitCast(DInt16(),
                             RoundedToInt16(hn::LoadU(d, scaled[head] + at),
                                            hn::LoadU(d, strip.scales[block].floats + at)));
        };
        hn::StoreU(hn::ConcatEven(DInt16(), round(key + lanes), round(key)), DInt16(),
                   rounded[head] + key);
      }
    }
    for (size_t offset = 0; offset < kCacheBlockValues; offset += 2 * lanes) {
      const size_t first = block * kCacheBlockValues + offset;
      HWY_ALIGN float tile[kHeads][2 * kMaxLanes];
      RegisterTile<kHeads, 2>::Run(
          KeyPairOperands<F>{{}, rounded, strip.values, strip.ahead, first, tile},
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

#endif  // SLUICE_CPU_SIMD_ATTENTION_INT16_VALUES_INL_H_
