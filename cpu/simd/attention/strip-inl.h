// The two products of the kernel for few queries, on one strip of keys. They read the cache in
// place, with a vector's values in the lanes. Up to kSharingHeads heads share each load.

#if defined(SLUICE_CPU_SIMD_ATTENTION_STRIP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_ATTENTION_STRIP_INL_H_
#undef SLUICE_CPU_SIMD_ATTENTION_STRIP_INL_H_
#else
#define SLUICE_CPU_SIMD_ATTENTION_STRIP_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "cpu/contracts/attention.h"
#include "cpu/simd/attention/vectors-inl.h"
#include "cpu/simd/register_tile-inl.h"
#include "cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// The sums of adjacent lanes: a's in the lower half, and b's in the upper.
HWY_INLINE VF AddPairs(VF a, VF b) {
  return hn::Add(hn::ConcatEven(DF(), b, a), hn::ConcatOdd(DF(), b, a));
}

// Halves `count` floats by adding adjacent ones. `to` may be `from`.
HWY_INLINE void AddPairs(const float* from, size_t count, float* to) {
  const DF d;
  const size_t lanes = hn::Lanes(d);
  HWY_UNROLL(4)
  for (size_t i = 0; i < count; i += 2 * lanes) {
    hn::StoreU(AddPairs(hn::LoadU(d, from + i), hn::LoadU(d, from + i + lanes)), d, to + i / 2);
  }
}

// A strip of keys or values.
struct StripVectors {
  VectorList vectors;
  size_t count;
  size_t size;                // whole SIMD vectors
  const uintptr_t* ahead;     // the addresses of kStripKeys vectors to prefetch
  size_t bytes_of_32;         // values in the cache, from which `vectors` may have been decoded
  bool has_mins;              // only for int16
  const StripScales* scales;  // only for int16
  size_t stride;              // floats from one head's q, or sums, to the next
};

// Walks through the vectors of StripVectors::ahead, in memory order. A burst of prefetches would
// fill the core's miss queue and stall it, so each step of a tile asks for as much as it reads.
// kDtype is what the tile reads, which is no smaller than the cache's.
template <sluice_dtype kDtype>
class StripPrefetcher {
 public:
  HWY_INLINE explicit StripPrefetcher(const StripVectors& strip)
      : next_(strip.ahead),
        vector_bytes_(strip.size * strip.bytes_of_32 / 32),
        bytes_of_32_(strip.bytes_of_32) {}

  // The steps' `values` must add up to no more than a strip's.
  HWY_INLINE void Step(size_t values) {
    if (address_ >= end_) {
      address_ = *next_ + (address_ - end_);  // the last step ran on, usually into this vector
      end_ = *next_++ + vector_bytes_;
    }
    const size_t most = values * BytesOf(kDtype, 32) / 32;
    for (size_t line = 0; line < most; line += kCacheLine) Prefetch(address_ + line);
    address_ += kMayBeDecoded ? values * bytes_of_32_ / 32 : most;
  }

 private:
  static constexpr bool kMayBeDecoded = kDtype == SLUICE_F32 || kDtype == SLUICE_Q8_0;

  const uintptr_t* next_;
  size_t vector_bytes_;
  size_t bytes_of_32_;
  uintptr_t address_ = 0;
  uintptr_t end_ = 0;
};

// A tile's Operands, which also prefetch at each step, as much as `values` take.
template <class Operands>
struct Prefetching : Operands {
  HWY_INLINE void BeforeStep(size_t /*k*/) const { ahead.Step(values); }

  StripPrefetcher<Operands::kDtype>& ahead;
  size_t values;
};

// The tile's rows are heads, and its vectors the keys from `first` on. Each accumulator's lanes add
// up to a score.
template <class Reader>
struct DotOperands : PlainFloats {
  static constexpr sluice_dtype kDtype = Reader::kDtype;
  static HWY_INLINE size_t StepValues() { return hn::Lanes(DF()); }

  static HWY_INLINE VF Start(size_t /*head*/, size_t /*key*/) { return hn::Zero(DF()); }
  HWY_INLINE VF Left(size_t head, size_t k) const {
    return hn::LoadU(DF(), q + head * strip.stride + k * StepValues());
  }
  HWY_INLINE VF Right(size_t key, size_t k) const {
    return Reader::Load(strip.vectors[first + key], k * StepValues(), 0);
  }
  HWY_INLINE void Finish(size_t head, size_t key, VF sum) const {
    hn::StoreU(sum, DF(), sums[head] + key * hn::Lanes(DF()));
  }
  // The scores of one head, from the sums of those lanes for a vector of keys.
  HWY_INLINE VF Scores(size_t /*head*/, VF totals) const { return totals; }

  StripVectors strip;
  const float* q;
  size_t first;
  float (*sums)[4 * kMaxLanes];
};

// scores[head][key] = dot(q[head], keys[key]), for a whole strip, padding included.
template <class Operands, size_t kHeads>
HWY_NOINLINE void ScoreStrip(const StripVectors& strip, const float* q,
                             float* HWY_RESTRICT scores) {
  constexpr size_t kKeys = kVectorRegisters == 32 || kHeads < 4 ? 4 : 2;
  const DF d;
  const size_t lanes = hn::Lanes(d);
  StripPrefetcher<Operands::kDtype> ahead(strip);
  for (size_t first = 0; first < kStripKeys; first += lanes) {
    // Summing across lanes is shared: each round of AddPairs halves the lanes that a key has.
    HWY_ALIGN float partial[kHeads][kMaxLanes * kMaxLanes / kKeys];
    HWY_UNROLL(1)
    for (size_t key = 0; key < lanes; key += kKeys) {
      HWY_ALIGN float sums[kHeads][4 * kMaxLanes];
      const Operands operands{{}, strip, q, first + key, sums};
      RegisterTile<kHeads, kKeys>::Run(
          Prefetching<Operands>{operands, ahead, kKeys * Operands::StepValues()},
          strip.size / Operands::StepValues());
      HWY_UNROLL(4)
      for (size_t head = 0; head < kHeads; ++head) {
        if constexpr (kKeys == 4) AddPairs(sums[head], 4 * lanes, sums[head]);
        AddPairs(sums[head], 2 * lanes, partial[head] + key / kKeys * lanes);
      }
    }
    HWY_UNROLL(4)
    for (size_t head = 0; head < kHeads; ++head) {
      for (size_t vectors = lanes / kKeys; vectors > 1; vectors /= 2) {
        AddPairs(partial[head], vectors * lanes, partial[head]);
      }
      hn::StoreU(Operands{{}, strip, q, first, nullptr}.Scores(head, hn::LoadU(d, partial[head])),
                 d, scores + head * kStripKeys + first);
    }
  }
}

// The tile's rows are heads, and its vectors the values from `first` on. A step is a key.
template <class Reader>
struct WeighOperands : PlainFloats {
  static constexpr sluice_dtype kDtype = Reader::kDtype;

  static HWY_INLINE VF Start(size_t /*head*/, size_t /*vector*/) { return hn::Zero(DF()); }
  HWY_INLINE VF Left(size_t head, size_t key) const {
    return hn::Set(DF(), weights[head * kStripKeys + key]);
  }
  HWY_INLINE VF Right(size_t vector, size_t key) const {
    return Reader::Load(strip.vectors[key], first, vector * hn::Lanes(DF()));
  }
  HWY_INLINE void Finish(size_t head, size_t vector, VF sum) const {
    AddTo(sums + head * strip.stride + first + vector * hn::Lanes(DF()), sum);
  }

  StripVectors strip;
  const float* weights;
  size_t first;
  float* sums;
};

// sums[head] += weights[head][key] * values[key]
template <class Reader, size_t kHeads>
HWY_NOINLINE void WeighStrip(const StripVectors& strip, const float* weights, float* sums) {
  constexpr size_t kVectors = kVectorRegisters == 32 || kHeads < 4 ? 4 : 2;
  const size_t lanes = hn::Lanes(DF());
  const size_t width = kVectors * lanes;
  using Operands = Prefetching<WeighOperands<Reader>>;
  StripPrefetcher<Reader::kDtype> ahead(strip);
  size_t first = 0;
  for (; first + width <= strip.size; first += width) {
    RegisterTile<kHeads, kVectors>::Run(
        Operands{{{}, strip, weights, first & ~(width - 1), sums}, ahead, width}, strip.count);
  }
  for (; first < strip.size; first += lanes) {
    RegisterTile<kHeads, 1>::Run(Operands{{{}, strip, weights, first, sums}, ahead, lanes},
                                 strip.count);
  }
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_ATTENTION_STRIP_INL_H_
