// From a dot product to a softmax weight. Every way to hide a key becomes a "bias" of -inf, and a
// visible key's bias is its value in the mask, or 0.

#if defined(SLUICE_CPU_SIMD_ATTENTION_LOGITS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_ATTENTION_LOGITS_INL_H_
#undef SLUICE_CPU_SIMD_ATTENTION_LOGITS_INL_H_
#else
#define SLUICE_CPU_SIMD_ATTENTION_LOGITS_INL_H_
#endif

#include <hwy/highway.h>

#include <cfloat>
#include <cstring>

#include "cpu/contracts/attention.h"
#include "cpu/simd/attention/vectors-inl.h"
#include "cpu/simd/softmax_formula-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// Writes the bias of `count` keys from `first` on, a multiple of kMaxLanes. The keys outside
// `range` are hidden, and need not exist. If the result lacks kSomeVisible, nothing may be written.
inline HWY_NOINLINE Visibility ReadBias(const Attention& a, size_t query, KeyRange range,
                                        size_t first, size_t count, float* HWY_RESTRICT bias) {
  const DF d;
  const DBits di;
  if (range.Empty() || range.end <= first || range.begin >= first + count) return kSomeBiased;
  const size_t begin = HWY_MAX(range.begin, first) - first;
  const size_t end = HWY_MIN(range.end - first, count);
  if (a.mask.Empty()) {
    std::memset(bias, 0, count * sizeof(float));
  } else {
    Widen(a.mask.dtype, a.mask.Row(query) + BytesOf(a.mask.dtype, first), end, bias);
  }
  std::fill(bias, bias + begin, kMasked);
  std::fill(bias + end, bias + count, kMasked);
  if (a.some_keys_negative) {
    for (size_t j = begin; j < end; ++j) bias[j] = a.keys[first + j] < 0 ? kMasked : bias[j];
  }

  VBits visible = hn::Zero(di);
  VBits biased = hn::Zero(di);
  for (size_t j = 0; j < count; j += hn::Lanes(d)) {
    const VF x = hn::LoadU(d, bias + j);
    visible = hn::Or(visible, hn::Xor(Bits(x), Bits(hn::Set(d, kMasked))));
    biased = hn::Or(biased, MagnitudeBits(x));
  }
  return (hn::AllTrue(di, hn::Eq(visible, hn::Zero(di))) ? 0 : kSomeVisible) |
         (hn::AllTrue(di, hn::Eq(biased, hn::Zero(di))) ? 0 : kSomeBiased);
}

// AttentionKernels::classify.
inline void Classify(const AttentionPlan& plan, size_t query) {
  const Attention& a = plan.attention;
  const KeyParts& cells = plan.map.cells;
  const KeyRange range = a.RangeOf(query);
  Visibility* flags = plan.map.Of(query);
  std::memset(flags, kSomeBiased, cells.Count());
  if (range.Empty()) return;
  const bool only_range = a.mask.Empty() && !a.some_keys_negative;
  size_t cell = (range.begin - cells.keys.begin) / cells.size;
  for (size_t first = cells[cell].begin; first < range.end; first += cells.size, ++cell) {
    Visibility seen = 0;
    if (only_range && range.begin <= first && first + cells.size <= range.end) {
      seen = kSomeVisible;
    } else {
      for (size_t key = first; key < first + cells.size; key += kTileKeys) {
        float bias[kTileKeys];
        seen |= ReadBias(a, query, range, key, kTileKeys, bias);
      }
    }
    flags[cell] = seen;
  }
}

// cap * tanh(score / cap), in place, for a multiple of the lanes.
inline HWY_NOINLINE void SoftCap(float cap, float* scores, size_t count) {
  const DF d;
  // The inverse must be normal, as subnormals count as zero.
  cap = HWY_MIN(HWY_MAX(cap, FLT_MIN), 1 / FLT_MIN);
  const LogitScale scale{cap, 1, 1 / cap};
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    hn::StoreU(hn::Mul(Score(d, scale, hn::LoadU(d, scores + i)), hn::Set(d, cap)), d, scores + i);
  }
}

// score + slope * bias; or -inf for a hidden key, whatever the score and the slope are.
HWY_INLINE VF Biased(VF score, VF slope, VF bias) {
  return hn::IfThenElse(hn::Eq(bias, hn::Set(DF(), kMasked)), bias, hn::MulAdd(slope, bias, score));
}

HWY_INLINE float SlopeOf(const Attention& a, size_t head) {
  return a.slopes != nullptr ? a.slopes[head] : 1;
}

// A row's top starts here, and not at -inf, so that a hidden key's weight is 0 and not NaN.
inline constexpr float kLowestTop = -FLT_MAX;

// exp(logit - top)
HWY_INLINE VF WeightOf(VF logit, VF top) { return Weight(DF(), LogitScale{1, 0, 0}, logit, top); }

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_ATTENTION_LOGITS_INL_H_
