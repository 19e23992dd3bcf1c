// Block weights at full precision: decoded to f32, to the bit as GGUF defines them. For many rows,
// each chunk is decoded once, for the float tile.

#if defined(SLUICE_CPU_SIMD_BLOCKS_FULL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BLOCKS_FULL_INL_H_
#undef SLUICE_CPU_SIMD_BLOCKS_FULL_INL_H_
#else
#define SLUICE_CPU_SIMD_BLOCKS_FULL_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <utility>

#include "cpu/kernels.h"
#include "cpu/simd/blocks/chunks-inl.h"
#include "cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// A weight is its byte, moved to the top of a lane and converted, times a scale that undoes the
// move. Every product here is exact in f32, so a fused multiply-add changes nothing.
template <class F>
struct Decoder {
  static HWY_INLINE VF Scale(PackedRuns<F> runs, size_t vector, size_t run) {
    return hn::Mul(runs.Scale(vector, run), hn::Set(DF(), 0x1p-24f));
  }

  static HWY_INLINE VF Min(PackedRuns<F> runs, size_t vector, size_t run) {
    if constexpr (F::kHasMin) return runs.Min(vector, run);
    return hn::Zero(DF());
  }

  static HWY_INLINE VF Weight(Words quad, size_t index, VF scale, VF min) {
    const hn::Repartition<uint8_t, DWords> bytes;
    const auto centred =
        hn::Sub(hn::BitCast(bytes, quad), hn::Set(bytes, uint8_t{F::kHasMin ? 0 : F::kCentre}));
    const VF value = TopByte(hn::BitCast(DWords(), centred), index);
    return F::kHasMin ? hn::MulSub(value, scale, min) : hn::Mul(value, scale);
  }

 private:
  // 2^24 times SignedByte, for one operation less.
  static HWY_INLINE VF TopByte(Words words, size_t index) {
    const DWords d;
    Words top = index == 0 ? hn::ShiftLeft<24>(words) : Moved(words, 8 * index, 24, 0xFF000000);
    if (HWY_TARGET != HWY_SSE2 && (index == 1 || index == 2)) {
      const uint32_t from = static_cast<uint32_t>(index) << 24 | 0x808080;
      top = hn::TableLookupBytesOr0(
          words,
          hn::Dup128VecFromValues(d, from, from + (4 << 24), from + (8 << 24), from + (12 << 24)));
    }
    return hn::ConvertTo(DF(), hn::BitCast(hn::RebindToSigned<DF>(), top));
  }
};

// sums += token * weights, for one chunk of kPanels panels. Weights go from the decoder straight to
// the multipliers, in the float tile's order of summation.
template <class F, size_t kPanels, class Indices = std::make_index_sequence<2 * kPanels>>
struct DecodingTile;

template <class F, size_t kPanels, size_t... kIndex>
struct DecodingTile<F, kPanels, std::index_sequence<kIndex...>> {
  static HWY_NOINLINE void Run(const Product& product, size_t output) {
    for (size_t input = 0; input < product.inputs; input += kDepth) {
      Sum(product, output, input, ZeroFor<kIndex>()...);
    }
  }

 private:
  static HWY_INLINE void Sum(const Product& product, size_t output, size_t input,
                             Accumulator<kIndex>... sum) {
    const size_t depth = HWY_MIN(kDepth, product.inputs - input);
    Lookahead<F> ahead[kPanels];
    PackedRuns<F> runs[kPanels];
    for (size_t panel = 0; panel < kPanels; ++panel) {
      const size_t first = output + panel * PairLanes();
      ahead[panel] = Chunks<F>::Following(product, first, input, kPanels);
      runs[panel] = {Chunks<F>::Get(product, first, input, depth, ahead[panel])};
    }
    const float* x = product.tokens.At(0, input);
    HWY_UNROLL(1)
    for (size_t run = 0; run < depth / F::kRun; ++run) {
      for (Lookahead<F>& next : ahead) next.Step(DivCeil(PairLanes() * F::kRun, kDepth));
      AddRun(runs, run, x + run * F::kRun, sum...,
             Decoder<F>::Scale(runs[kIndex / 2], kIndex % 2, run)...,
             Decoder<F>::Min(runs[kIndex / 2], kIndex % 2, run)...);
    }
    (AddTo(product.sums + output + kIndex * hn::Lanes(DF()), sum), ...);
  }

  static HWY_INLINE void AddRun(const PackedRuns<F>* runs, size_t run, const float* x,
                                Accumulator<kIndex>&... sum, Accumulator<kIndex>... scale,
                                Accumulator<kIndex>... min) {
    HWY_UNROLL(8)
    for (size_t quad = 0; quad < F::kRun / 4; ++quad) {
      AddQuad(x + 4 * quad, sum..., runs[kIndex / 2].Quad(kIndex % 2, run, quad)..., scale...,
              min...);
    }
  }

  template <size_t>
  using Quad = Words;

  static HWY_INLINE void AddQuad(const float* x, Accumulator<kIndex>&... sum, Quad<kIndex>... quad,
                                 Accumulator<kIndex>... scale, Accumulator<kIndex>... min) {
    HWY_UNROLL(4)
    for (size_t i = 0; i < 4; ++i) {
      const VF input = hn::Set(DF(), x[i]);
      ((sum = hn::MulAdd(input, Decoder<F>::Weight(quad, i, scale, min), sum)), ...);
    }
  }
};

template <class F>
struct FullBlocks {
  static void Multiply(const Product& product) {
    if (product.rows > 1) return MultiplyManyRows<FullBlocks>(product);
    // One panel is two chains of multiply-adds, too few to hide their latency. But the workspace
    // holds only one borrowed panel.
    size_t output = 0;
    for (; product.packed && output + PairLanes() < product.outputs; output += 2 * PairLanes()) {
      DecodingTile<F, 2>::Run(product, output);
    }
    for (; output < product.outputs; output += PairLanes())
      DecodingTile<F, 1>::Run(product, output);
  }

  // For MultiplyManyRows.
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
  static HWY_INLINE void Decode(PackedRuns<F> runs, size_t vector, size_t run,
                                float* HWY_RESTRICT to) {
    const VF scale = Decoder<F>::Scale(runs, vector, run);
    const VF min = Decoder<F>::Min(runs, vector, run);
    for (size_t quad = 0; quad < F::kRun / 4; ++quad) {
      const Words bytes = runs.Quad(vector, run, quad);
      for (size_t i = 0; i < 4; ++i) {
        hn::StoreU(Decoder<F>::Weight(bytes, i, scale, min), DF(),
                   to + (4 * quad + i) * PairLanes());
      }
    }
  }
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_FULL_INL_H_
