// Block weights at full precision: they are decoded to f32, exactly as GGUF defines them, and
// multiplied by f32 tokens. One row decodes them in registers. For more rows, each chunk is decoded
// once into L1, for the float microkernel. panel-inl.h defines runs and quads, and chunks-inl.h
// chunks.

#if defined(SLUICE_CPU_SIMD_BLOCKS_FULL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BLOCKS_FULL_INL_H_
#undef SLUICE_CPU_SIMD_BLOCKS_FULL_INL_H_
#else
#define SLUICE_CPU_SIMD_BLOCKS_FULL_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <utility>

#include "cpu/contracts/matmul.h"
#include "cpu/simd/blocks/chunks-inl.h"
#include "cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// Decodes a weight by moving its byte to the top of a lane and converting that to f32. This gives
// 2^24 times the byte, so Scale includes 2^-24. Every product here is exact in f32, so it does not
// matter whether the multiply-add is fused.
template <class F>
struct Decoder {
  static HWY_INLINE VF Scale(PackedRuns<F> runs, size_t vector, size_t run) {
    return hn::Mul(runs.Scale(vector, run), hn::Set(DF(), 0x1p-24f));
  }

  static HWY_INLINE VF Min(PackedRuns<F> runs, size_t vector, size_t run) {
    if constexpr (F::kHasMin) return runs.Min(vector, run);
    return hn::Zero(DF());
  }

  // Weight `index`, from 0 to 3, of a quad.
  static HWY_INLINE VF Weight(Words quad, size_t index, VF scale, VF min) {
    const hn::Repartition<uint8_t, DWords> bytes;
    const auto centred = hn::Sub(hn::BitCast(bytes, quad),
                                 hn::Set(bytes, uint8_t{F::kHasMin ? 0 : F::kByteZeroPoint}));
    const VF value = TopByte(hn::BitCast(DWords(), centred), index);
    return F::kHasMin ? hn::MulSub(value, scale, min) : hn::Mul(value, scale);
  }

 private:
  // 2^24 * SignedByte(words, index). This is one operation cheaper than SignedByte.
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

// sums += token * weights, for one token and kPanels panels. It decodes weights in registers, and
// sums in the same order as the float microkernel.
template <class F, size_t kPanels, class Indices = std::make_index_sequence<2 * kPanels>>
struct DecodingTile;

template <class F, size_t kPanels, size_t... kIndex>
struct DecodingTile<F, kPanels, std::index_sequence<kIndex...>> {
  static HWY_NOINLINE void Run(const MatmulArgs& args, size_t output) {
    for (size_t input = 0; input < args.inputs; input += kBlockK) {
      Sum(args, output, input, ZeroFor<kIndex>()...);
    }
  }

 private:
  static HWY_INLINE void Sum(const MatmulArgs& args, size_t output, size_t input,
                             Accumulator<kIndex>... sum) {
    const size_t block_k = HWY_MIN(kBlockK, args.inputs - input);
    Prefetcher<F> ahead[kPanels];
    PackedRuns<F> runs[kPanels];
    for (size_t panel = 0; panel < kPanels; ++panel) {
      const size_t first = output + panel * PanelWidth();
      ahead[panel] = ChunkReader<F>::PrefetchNextPanel(args, first, input, kPanels);
      runs[panel] = {ChunkReader<F>::Get(args, first, input, block_k, ahead[panel])};
    }
    const float* x = args.tokens.FloatAt(0, input);
    HWY_UNROLL(1)
    for (size_t run = 0; run < block_k / F::kRun; ++run) {
      for (Prefetcher<F>& next : ahead) next.Step(DivCeil(PanelWidth() * F::kRun, kBlockK));
      AddRun(runs, run, x + run * F::kRun, sum...,
             Decoder<F>::Scale(runs[kIndex / 2], kIndex % 2, run)...,
             Decoder<F>::Min(runs[kIndex / 2], kIndex % 2, run)...);
    }
    (AddTo(args.sums + output + kIndex * hn::Lanes(DF()), sum), ...);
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
  static void Multiply(const MatmulArgs& args) {
    if (args.rows > 1) return MultiplyManyRows<FullBlocks>(args);
    // Take two panels at once: one is only two chains of multiply-adds, too few to hide their
    // latency. Borrowed weights cannot, as WeightBuffers::packed holds one panel.
    size_t output = 0;
    for (; args.packed && output + PanelWidth() < args.outputs; output += 2 * PanelWidth()) {
      DecodingTile<F, 2>::Run(args, output);
    }
    for (; output < args.outputs; output += PanelWidth()) DecodingTile<F, 1>::Run(args, output);
  }

  // For MultiplyManyRows.
  static HWY_NOINLINE const float* BlockAsF32(const MatmulArgs& args, size_t output, size_t input,
                                              size_t block_k) {
    Prefetcher<F> ahead = ChunkReader<F>::PrefetchNextK(args, output, input);
    const PackedRuns<F> runs{ChunkReader<F>::Get(args, output, input, block_k, ahead)};
    float* floats = args.buffers->unpacked;
    for (size_t run = 0; run < block_k / F::kRun; ++run) {
      HWY_UNROLL(1)
      for (size_t vector = 0; vector < 2; ++vector) {
        ahead.Step(DivCeil(hn::Lanes(DF()) * F::kRun, kBlockK));
        Decode(runs, vector, run, floats + run * F::kRun * PanelWidth() + vector * hn::Lanes(DF()));
      }
    }
    return floats;
  }

  // Nothing: BlockAsF32 has prefetched the next weights already.
  static TilePrefetch PrefetchForTile(const MatmulArgs& args, size_t /*output*/, size_t /*input*/,
                                      size_t /*tile*/, size_t /*tiles*/) {
    return {Address(args.buffers), 0};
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
                   to + (4 * quad + i) * PanelWidth());
      }
    }
  }
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_FULL_INL_H_
