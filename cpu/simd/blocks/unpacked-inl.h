// Block weights decoded to a byte each, in L1. This form is the same for every format, so all
// formats share the kernels that read it, and UnpackGroups is the only part that each has to
// itself.

#if defined(SLUICE_CPU_SIMD_BLOCKS_UNPACKED_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BLOCKS_UNPACKED_INL_H_
#undef SLUICE_CPU_SIMD_BLOCKS_UNPACKED_INL_H_
#else
#define SLUICE_CPU_SIMD_BLOCKS_UNPACKED_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <utility>

#include "cpu/contracts/matmul.h"
#include "cpu/simd/blocks/formats-inl.h"
#include "cpu/simd/blocks/panel-inl.h"
#include "cpu/simd/blocks/prefetcher-inl.h"
#include "cpu/simd/register_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// The vectors of outputs in a strip, which is as wide as the int8 register tile.
inline constexpr size_t kStripVectors = kVectorRegisters == 32 ? 4 : 2;
HWY_INLINE size_t StripWidth() { return kStripVectors * hn::Lanes(DF()); }

// One K block of a strip. Each line of this has a word for every output:
//
//   64 lines of quads | up to 16 of scales, one for each run | as many of mins
struct UnpackedStrip {
  static constexpr size_t kScaleLine = kBlockK / 4;
  static constexpr size_t kMinLine = kScaleLine + kBlockK / 16;
  static constexpr size_t kLines = kMinLine + kBlockK / 16;

  HWY_INLINE float* At(size_t line, size_t vector) const {
    return data + line * StripWidth() + vector * hn::Lanes(DF());
  }
  HWY_INLINE Words Quad(size_t quad, size_t vector) const {
    return hn::BitCast(DWords(), hn::Load(DF(), At(quad, vector)));
  }
  HWY_INLINE VF Scale(size_t run, size_t vector) const {
    return hn::Load(DF(), At(kScaleLine + run, vector));
  }
  HWY_INLINE VF Min(size_t run, size_t vector) const {
    return hn::Load(DF(), At(kMinLine + run, vector));
  }

  float* data;
};

static_assert(UnpackedStrip::kLines * kBlockN * sizeof(float) <= sizeof(WeightBuffers::codes));

// Each byte less `amount`, modulo 256.
HWY_INLINE Words BytesLess(Words codes, uint8_t amount) {
  return hn::BitCast(DWords(), hn::Sub(hn::BitCast(DBytes(), codes), hn::Set(DBytes(), amount)));
}

// Unpacks groups [first, end) of a chunk into the first two vectors of `to`, from its first lines
// on, with `subtract` taken from every code. It takes a Step of the prefetcher for each group.
using Unpacker = void(const std::byte* chunk, size_t first, size_t end, uint8_t subtract,
                      UnpackedStrip to, Prefetcher& prefetcher);

// All are decoded before any is stored, so that the compiler shares the work among them.
template <size_t... kQuad, class... Quad>
HWY_INLINE void StoreQuads(float* to, uint8_t subtract, Quad... quad) {
  (hn::Store(hn::BitCast(DF(), BytesLess(quad, subtract)), DF(), to + kQuad * StripWidth()), ...);
}

template <class F, size_t... kQuad>
HWY_INLINE void UnpackQuads(PackedGroup<F> from, float* to, uint8_t subtract,
                            std::index_sequence<kQuad...> /*quads*/) {
  StoreQuads<kQuad...>(to, subtract, from.Quad(kQuad)...);
}

template <class F>
HWY_NOINLINE void UnpackGroups(const std::byte* chunk, size_t first, size_t end, uint8_t subtract,
                               UnpackedStrip to, Prefetcher& prefetcher) {
  constexpr size_t kRuns = PackedGroup<F>::kRuns;
  Prefetcher ahead = prefetcher;
  HWY_UNROLL(1)
  for (size_t i = 0; i < end - first; ++i) {
    ahead.Step();
    HWY_UNROLL(1)
    for (size_t vector = 0; vector < 2; ++vector) {
      const PackedGroup<F> from(chunk, (first + i) % kChunkGroups, vector);
      UnpackQuads(from, to.At(i * kGroupQuads, vector), subtract,
                  std::make_index_sequence<kGroupQuads>());
      for (size_t part = 0; part < kRuns; ++part) {
        const size_t run = i * kRuns + part;
        hn::Store(from.Scale(part), DF(), to.At(UnpackedStrip::kScaleLine + run, vector));
        if constexpr (F::kHasMin) {
          hn::Store(from.Min(part), DF(), to.At(UnpackedStrip::kMinLine + run, vector));
        }
      }
    }
  }
  prefetcher = ahead;
}

// A format, for the kernels that all formats share.
struct BlockSource {
  BlockLayout layout;
  Unpacker* unpack;
  size_t run;  // inputs that share a scale
  int zero_point;
  bool has_min;
};

template <class F>
inline constexpr BlockSource kSourceOf{BlockLayout::Of<F>(), UnpackGroups<F>, F::kRun,
                                       F::kZeroPoint, F::kHasMin};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_UNPACKED_INL_H_
