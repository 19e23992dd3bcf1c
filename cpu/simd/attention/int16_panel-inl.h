// The scores of block keys at fast precision, for many queries.
//
// Keys are transposed so that each lane decodes a key of its own, as a layer's borrowed weights
// are. Each quad of codes becomes two pairs of int16: values 0 and 2, then 1 and 3. A row of q is
// rounded to pairs in that order, under one scale. A min multiplies the sum of its block of q.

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

// One block of a vector's worth of keys, each in a lane: the word before its codes, and then those.
template <class F>
struct TransposedKeys {
  using Format = F;

  HWY_INLINE Words Unsigned(size_t at, uint32_t /*element*/) const {
    return hn::LoadU(DWords(),
                     words + (at + 4 - kOffsetOf<F, typename F::Codes>) / 4 * PanelWidth());
  }

  const uint32_t* words;
};

// Unpacks `count` keys, a multiple of the lanes.
template <class F>
HWY_NOINLINE void UnpackKeysOf(VectorList keys, size_t count, size_t blocks,
                               UnpackedKeys* HWY_RESTRICT to) {
  constexpr size_t kBytes = BlockOf(F::kDtype).bytes;
  constexpr size_t kCodesAt = kOffsetOf<F, typename F::Codes>;
  constexpr size_t kWords = F::Codes::kBytes / 4;
  static_assert(BlockOf(F::kDtype).values == kCacheBlockValues && kWords % 4 == 0);
  const size_t lanes = hn::Lanes(DF());
  GatherScales<F>(keys, count, blocks, to);
  for (size_t block = 0; block < blocks; ++block) {
    for (size_t first = 0; first < count; first += lanes) {
      const std::byte* row[kMaxLanes];
      for (size_t i = 0; i < lanes; ++i) {
        row[i] = keys[first + i];
      }
      HWY_ALIGN uint32_t words[(1 + kWords) * kMaxPanelWidth];
      const auto transpose = [&](size_t line) SLUICE_LAMBDA {
        for (size_t i = 0; i < lanes; i += kTransposedRows) {
          TransposeIntoPanel(row + i, block * kBytes + kCodesAt + 4 * line - 4,
                             reinterpret_cast<float*>(words + line * PanelWidth() + i));
        }
      };
      if constexpr (kCodesAt > 4) transpose(0);  // which has the fifth bits
      HWY_UNROLL(2)
      for (size_t word = 0; word < kWords; word += 4) transpose(1 + word);
      const TransposedKeys<F> view{words};
      HWY_UNROLL(8)
      for (size_t quad = 0; quad < kCacheBlockValues / 4; ++quad) {
        const Words codes = F::Quad(view, 0, quad);
        const auto bytes = hn::BitCast(DInt16(), Centered<F>(hn::Repartition<int8_t, DF>(), codes));
        hn::StoreU(hn::BitCast(DBits(), hn::ShiftRight<8>(hn::ShiftLeft<8>(bytes))), DBits(),
                   to[block].pairs[2 * quad] + first);
        hn::StoreU(hn::BitCast(DBits(), hn::ShiftRight<8>(bytes)), DBits(),
                   to[block].pairs[2 * quad + 1] + first);
      }
    }
  }
}

HWY_INLINE void UnpackKeys(const Heads& k, VectorList keys, size_t count, UnpackedKeys* to) {
#define SLUICE_MATCH(name)      \
  if (k.dtype == SLUICE_##name) \
    UnpackKeysOf<formats::name>(keys, count, k.size / kCacheBlockValues, to);
  SLUICE_CACHE_FORMATS(SLUICE_MATCH)
#undef SLUICE_MATCH
}

// Rounds a panel's q[i][lane] in place. Its pairs take the first half, the sums of its blocks the
// next rows, and its scales the last.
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
    for (size_t block = 0; block < size / kCacheBlockValues; ++block) {
      const VF sum = SumOfPairs(lanes + block * kCacheBlockValues / 2 * PanelWidth(),
                                kCacheBlockValues / 2, PanelWidth());
      hn::StoreU(hn::Mul(sum, unit), d, lanes + (size / 2 + block) * PanelWidth());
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

// Takes the keys' mins off the scores. `sums` are those of q's blocks.
inline HWY_NOINLINE void SubtractMins(const float* sums, const UnpackedKeys* keys, KeyRange range,
                                      size_t blocks, float* HWY_RESTRICT scores) {
  const DF d;
  for (size_t key = range.begin; key < range.end; ++key) {
    float* to = scores + key * PanelWidth();
    VF first = hn::LoadU(d, to), second = hn::LoadU(d, to + hn::Lanes(d));
    for (size_t block = 0; block < blocks; ++block) {
      const VF min = hn::Set(d, keys[block].mins[key]);
      first = hn::NegMulAdd(min, hn::LoadU(d, sums + block * PanelWidth()), first);
      second = hn::NegMulAdd(min, hn::LoadU(d, sums + block * PanelWidth() + hn::Lanes(d)), second);
    }
    hn::StoreU(first, d, to);
    hn::StoreU(second, d, to + hn::Lanes(d));
  }
}

// scores[key][lane], for `range`, which is whole register tiles. q is from RoundPanel.
inline HWY_NOINLINE void ScorePanelInt16(const float* q, const UnpackedKeys* keys, KeyRange range,
                                         const Heads& k, VectorPrefetcher& ahead, float* scores) {
  const size_t size = k.size;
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
  if (HasMin(k.dtype)) {
    SubtractMins(q + size / 2 * PanelWidth(), keys, range, size / kCacheBlockValues, scores);
  }
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_ATTENTION_INT16_PANEL_INL_H_
