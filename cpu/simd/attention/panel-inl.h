// The arithmetic of the kernel for many queries, on one panel of rows and one tile of keys.
//
// The rows are in the lanes, as a layer's outputs are. So both products are the layers' register
// tile, which broadcasts an element of k or v, and the softmax never works across lanes:
//
//   scores[key][lane]  = the sum over i   of k[key][i] * q[i][lane]
//   sums[i][lane]     += the sum over key of v[key][i] * weights[key][lane]

#if defined(SLUICE_CPU_SIMD_ATTENTION_PANEL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_ATTENTION_PANEL_INL_H_
#undef SLUICE_CPU_SIMD_ATTENTION_PANEL_INL_H_
#else
#define SLUICE_CPU_SIMD_ATTENTION_PANEL_INL_H_
#endif

#include <hwy/highway.h>

#include "cpu/contracts/attention.h"
#include "cpu/simd/attention/logits-inl.h"
#include "cpu/simd/register_tile-inl.h"
#include "cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// The online softmax of each lane.
struct alignas(kCacheLine) PanelSoftmax {
  float top[kMaxPanelWidth];
  float sum[kMaxPanelWidth];
  float rescale[kMaxPanelWidth];  // what the last tile's rise in `top` does to earlier sums
  float slope[kMaxPanelWidth];
};

// The vector in row `row` of a panel.
HWY_INLINE size_t InPanel(size_t row, size_t vector) {
  return row * PanelWidth() + vector * hn::Lanes(DF());
}

struct ScoreOperands : PlainFloats, WithoutPrefetch {
  static HWY_INLINE VF Start(size_t /*key*/, size_t /*vector*/) { return hn::Zero(DF()); }
  HWY_INLINE VF Left(size_t key, size_t i) const {
    return hn::Set(DF(), keys[key * kKeyStride + i]);
  }
  HWY_INLINE VF Right(size_t vector, size_t i) const {
    return hn::LoadU(DF(), q + InPanel(i, vector));
  }
  HWY_INLINE void Finish(size_t key, size_t vector, VF sum) const {
    float* to = scores + InPanel(key, vector);
    hn::StoreU(first_block ? sum : hn::Add(sum, hn::LoadU(DF(), to)), DF(), to);
  }

  const float* keys;
  const float* q;
  bool first_block;
  float* scores;
};

// The scores of `range`, which is whole register tiles. The layouts are ManyScratch's.
inline HWY_NOINLINE void ScorePanel(const float* q, const float* keys, KeyRange range, size_t size,
                                    VectorPrefetcher& ahead, float* scores) {
  size_t first = 0;
  do {
    const float* block = keys + first / kBlockK * kTileKeys * kKeyStride;
    for (size_t key = range.begin; key < range.end; key += kTileRows) {
      ahead.Step();
      RegisterTile<kTileRows, 2>::Run(ScoreOperands{{},
                                                    {},
                                                    block + key * kKeyStride,
                                                    q + InPanel(first, 0),
                                                    first == 0,
                                                    scores + InPanel(key, 0)},
                                      HWY_MIN(kBlockK, size - first));
    }
  } while ((first += kBlockK) < size);
}

// Turns the scores of `count` keys into weights. `bias` is null if all of it is 0.
inline HWY_NOINLINE void WeighPanel(float* HWY_RESTRICT scores, const float* bias, size_t count,
                                    PanelSoftmax& softmax) {
  const DF d;
  for (size_t vector = 0; vector < 2; ++vector) {
    const size_t lane = InPanel(0, vector);
    if (bias != nullptr) {
      const VF slope = hn::LoadU(d, softmax.slope + lane);
      for (size_t key = 0; key < count; ++key) {
        const size_t at = InPanel(key, vector);
        hn::StoreU(Biased(hn::LoadU(d, scores + at), slope, hn::LoadU(d, bias + at)), d,
                   scores + at);
      }
    }
    // A NaN may or may not reach the top; it always reaches the sum.
    const VF before = hn::LoadU(d, softmax.top + lane);
    VF top = before;
    for (size_t key = 0; key < count; key += 2) {
      top = hn::Max(hn::Max(hn::LoadU(d, scores + InPanel(key, vector)),
                            hn::LoadU(d, scores + InPanel(key + 1, vector))),
                    top);
    }
    VF sum = hn::Zero(d);
    HWY_UNROLL(2)
    for (size_t key = 0; key < count; ++key) {
      const VF weight = WeightOf(hn::LoadU(d, scores + InPanel(key, vector)), top);
      hn::StoreU(weight, d, scores + InPanel(key, vector));
      sum = hn::Add(sum, weight);
    }
    const VF rescale = WeightOf(before, top);
    hn::StoreU(top, d, softmax.top + lane);
    hn::StoreU(rescale, d, softmax.rescale + lane);
    hn::StoreU(hn::MulAdd(hn::LoadU(d, softmax.sum + lane), rescale, sum), d, softmax.sum + lane);
  }
}

struct ValueOperands : PlainFloats, WithoutPrefetch {
  static HWY_INLINE VF Start(size_t /*i*/, size_t /*vector*/) { return hn::Zero(DF()); }
  HWY_INLINE VF Left(size_t i, size_t key) const { return hn::Set(DF(), values[key * stride + i]); }
  HWY_INLINE VF Right(size_t vector, size_t key) const {
    return hn::LoadU(DF(), weights + InPanel(key, vector));
  }
  HWY_INLINE void Finish(size_t i, size_t vector, VF sum) const {
    const DF d;
    float* to = sums + InPanel(i, vector);
    hn::StoreU(hn::MulAdd(hn::LoadU(d, to), hn::LoadU(d, rescale + InPanel(0, vector)), sum), d,
               to);
  }

  const float* values;
  size_t stride;
  const float* weights;
  const float* rescale;
  float* sums;
};

// sums = rescale * sums + the weighted values of `count` keys, which are `stride` floats apart.
inline HWY_NOINLINE void AddPanelValues(const float* weights, const float* values, size_t stride,
                                        size_t count, size_t size, const float* rescale,
                                        VectorPrefetcher& ahead, float* sums) {
  constexpr size_t kNarrow = 4;  // divides the padded size, and kMaxTileRows
  const size_t padded = RoundUp(size, kNarrow);
  const auto from = [&](size_t i) HWY_ATTR {
    return ValueOperands{{}, {}, values + i, stride, weights, rescale, sums + InPanel(i, 0)};
  };
  size_t i = 0;
  for (; i < padded - padded % kMaxTileRows; i += kTileRows) {
    ahead.Step();
    RegisterTile<kTileRows, 2>::Run(from(i), count);
  }
  for (; i < padded; i += kNarrow) RegisterTile<kNarrow, 2>::Run(from(i), count);
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_ATTENTION_PANEL_INL_H_
