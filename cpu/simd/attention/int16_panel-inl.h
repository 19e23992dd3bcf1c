// The scores of Q8_0 and Q4_0 keys at fast precision, for many queries.
//
// Keys are transposed so that each lane decodes a key of its own, as a layer's borrowed weights
// are. Each quad of codes becomes two pairs of int16: values 0 and 2, then 1 and 3. A row of q is
// rounded to pairs in that order, under one scale.

#if defined(SLUICE_CPU_SIMD_ATTENTION_INT16_PANEL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_ATTENTION_INT16_PANEL_INL_H_
#undef SLUICE_CPU_SIMD_ATTENTION_INT16_PANEL_INL_H_
#else
#define SLUICE_CPU_SIMD_ATTENTION_INT16_PANEL_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "cpu/contracts/attention.h"
#include "cpu/simd/attention/int16-inl.h"
#include "cpu/simd/blocks/formats-inl.h"
#include "cpu/simd/register_tile-inl.h"
#include "cpu/simd/tile-inl.h"
#include "cpu/simd/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// One block of a vector's worth of keys, each in a lane.
template <class F>
struct TransposedKeys {
  using Format = F;

  HWY_INLINE Words Unsigned(size_t at, uint32_t /*element*/) const {
    return hn::LoadU(DWords(), codes + (at - kOffsetOf<F, typename F::Codes>) / 4 * PanelWidth());
  }
  HWY_INLINE VF Half(size_t /*at*/) const { return F16::Load(DF(), scales); }

  const uint32_t* codes;
  const uint16_t* scales;
};

// Unpacks `count` keys, a multiple of the lanes.
template <class F>
HWY_NOINLINE void UnpackKeysOf(VectorList keys, size_t count, size_t blocks,
                               UnpackedKeys* HWY_RESTRICT to) {
  constexpr size_t kBytes = BlockOf(F::kDtype).bytes;
  constexpr size_t kWords = F::Codes::kBytes / 4;
  static_assert(BlockOf(F::kDtype).values == kCacheBlockValues && kWords % 4 == 0);
  const DF d;
  const size_t lanes = hn::Lanes(d);
  GatherScales<F>(keys, count, blocks, to);
  for (size_t block = 0; block < blocks; ++block) {
    for (size_t first = 0; first < count; first += lanes) {
      const std::byte* row[kMaxLanes];
      for (size_t i = 0; i < lanes; ++i) {
        row[i] = keys[first + i];
      }
      HWY_ALIGN uint32_t words[kWords * kMaxPanelWidth];
      HWY_UNROLL(2)
      for (size_t word = 0; word < kWords; word += 4) {
        for (size_t i = 0; i < lanes; i += kTransposedRows) {
          TransposeIntoPanel(row + i, block * kBytes + kOffsetOf<F, typename F::Codes> + 4 * word,
                             reinterpret_cast<float*>(words + word * PanelWidth() + i));
        }
      }
      const TransposedKeys<F> view{words, to[block].halves + first};
      HWY_UNROLL(8)
      for (size_t quad = 0; quad < kCacheBlockValues / 4; ++quad) {
        const Words codes = F::Quad(view, 0, quad);
        const auto bytes = hn::BitCast(DInt16(), Centered<F>(hn::Repartition<int8_t, DF>(), codes));
        hn::StoreU(hn::BitCast(DBits(), hn::ShiftRight<8>(hn::ShiftLeft<8>(bytes))), DBits(),
                   to[block].pairs[2 * quad] + first);
        hn::StoreU(hn::BitCast(DBits(), hn::ShiftRight<8>(bytes)), DBits(),
                   to[block].pairs[2 * quad + 1] + first);
      }
      hn::StoreU(F::Scale(view), d, to[block].scales + first);
    }
  }
}

HWY_INLINE void UnpackKeys(const Heads& k, VectorList keys, size_t count, UnpackedKeys* to) {
  const auto unpack =
      k.dtype == SLUICE_Q8_0 ? UnpackKeysOf<formats::Q8_0> : UnpackKeysOf<formats::Q4_0>;
  unpack(keys, count, k.size / kCacheBlockValues, to);
}

// Rounds a panel's q[i][lane] in place. Its pairs take the first half, and its scales the last row.
inline HWY_NOINLINE void RoundPanel(float* q, size_t size) {
  const DF d;
  for (float* lanes : {q, q + hn::Lanes(d)}) {
    VBits largest = hn::Zero(DBits());
    for (size_t i = 0; i < size; ++i) {
      largest = hn::Max(largest, MagnitudeBits(hn::LoadU(d, lanes + i * PanelWidth())));
    }
    const VF unit = Int16Unit(largest);
    const VF inverse = hn::Div(hn::Set(d, 1.0f), unit);
    for (size_t pair = 0; pair < size / 2; ++pair) {
      const float* from = lanes + (pair / 2 * 4 + pair % 2) * PanelWidth();
      const VBits low = RoundedToInt16(hn::LoadU(d, from), inverse);
      const VBits high = RoundedToInt16(hn::LoadU(d, from + 2 * PanelWidth()), inverse);
      hn::StoreU(FromBits(Paired(low, high)), d, lanes + pair * PanelWidth());
    }
    hn::StoreU(unit, d, lanes + (size - 1) * PanelWidth());
  }
}

// One block. The tile's rows are keys, and its lanes the rows of a panel.
struct QueriesInLanes : Int16Pairs, WithoutPrefetch {
  HWY_INLINE VBits Left(size_t key, size_t pair) const {
    return hn::Set(DBits(), keys->pairs[pair][first_key + key]);
  }
  HWY_INLINE VBits Right(size_t vector, size_t pair) const {
    return Bits(hn::LoadU(DF(), q + pair * PanelWidth() + vector * hn::Lanes(DF())));
  }
  HWY_INLINE void Finish(size_t key, size_t vector, VBits sum) const {
    const size_t lane = vector * hn::Lanes(DF());
    const VF scale =
        hn::Mul(hn::Set(DF(), keys->scales[first_key + key]), hn::LoadU(DF(), units + lane));
    float* to = scores + (first_key + key) * PanelWidth() + lane;
    const VF before = first_block ? hn::Zero(DF()) : hn::LoadU(DF(), to);
    hn::StoreU(hn::MulAdd(hn::ConvertTo(DF(), sum), scale, before), DF(), to);
  }

  const float* q;
  const float* units;
  const UnpackedKeys* keys;
  size_t first_key;
  bool first_block;
  float* scores;
};

// scores[key][lane], for `range`, which is whole register tiles. q is from RoundPanel.
inline HWY_NOINLINE void ScorePanelInt16(const float* q, const UnpackedKeys* keys, KeyRange range,
                                         size_t size, VectorPrefetcher& ahead, float* scores) {
  constexpr size_t kPairs = kCacheBlockValues / 2;
  constexpr size_t kKeys = kTileRows / 2;  // without VNNI, each product needs a register too
  const float* units = q + (size - 1) * PanelWidth();
  for (size_t key = range.begin; key < range.end; key += kKeys) {
    if (key % kTileRows == 0) ahead.Step();
    for (size_t block = 0; block < size / kCacheBlockValues; ++block) {
      RegisterTile<kKeys, 2>::Run(QueriesInLanes{{},
                                                 {},
                                                 q + block * kPairs * PanelWidth(),
                                                 units,
                                                 keys + block,
                                                 key,
                                                 block == 0,
                                                 scores},
                                  kPairs);
    }
  }
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_ATTENTION_INT16_PANEL_INL_H_
