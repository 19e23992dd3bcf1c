// Block weights at full precision: each chunk is decoded to f32, to the bit as GGUF defines it, for
// the float tile.

#if defined(SLUICE_CPU_SIMD_BLOCKS_FULL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BLOCKS_FULL_INL_H_
#undef SLUICE_CPU_SIMD_BLOCKS_FULL_INL_H_
#else
#define SLUICE_CPU_SIMD_BLOCKS_FULL_INL_H_
#endif

#include <hwy/highway.h>

#include "cpu/kernels.h"
#include "cpu/simd/blocks/chunks-inl.h"
#include "cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// A Source for MultiplyManyRows.
template <class F>
struct DecodedBlocks {
  static HWY_NOINLINE const float* Expand(const Product& product, size_t output, size_t input,
                                          size_t depth) {
    Lookahead<F> ahead = Chunks<F>::Below(product, output, input);
    const PackedRuns<F> runs{Chunks<F>::Get(product, output, input, depth, ahead)};
    float* floats = product.workspace->floats;
    for (size_t run = 0; run < depth / F::kRun; ++run) {
      HWY_UNROLL(1)
      for (size_t vector = 0; vector < 2; ++vector) {
        ahead.Step(DivCeil(hn::Lanes(DF()) * F::kRun, kDepth));
        Decode(runs, vector, run, floats + run * F::kRun * PairLanes() + vector * hn::Lanes(DF()));
      }
    }
    return floats;
  }

  // Expand has asked for the next weights already.
  static Ahead Share(const Product& product, size_t /*output*/, size_t /*input*/, size_t /*tile*/,
                     size_t /*tiles*/) {
    return {Address(product.workspace), 0};
  }

 private:
  // Every product here is exact in f32, so a fused multiply-add changes nothing.
  static HWY_INLINE void Decode(PackedRuns<F> runs, size_t vector, size_t run,
                                float* HWY_RESTRICT to) {
    const hn::Repartition<uint8_t, DWords> bytes;
    const VF scale = runs.Scale(vector, run);
    VF min = hn::Zero(DF());
    if constexpr (F::kHasMin) min = runs.Min(vector, run);
    for (size_t quad = 0; quad < F::kRun / 4; ++quad) {
      const auto centred = hn::Sub(hn::BitCast(bytes, runs.Quad(vector, run, quad)),
                                   hn::Set(bytes, uint8_t{F::kHasMin ? 0 : F::kCentre}));
      for (size_t i = 0; i < 4; ++i) {
        const VF weight = hn::MulSub(SignedByte(hn::BitCast(DWords(), centred), i), scale, min);
        hn::StoreU(weight, DF(), to + (4 * quad + i) * PairLanes());
      }
    }
  }
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_FULL_INL_H_
