// Block weights at fast precision: integer dot products with int8 tokens. For each run of weights,
//
//   sum += token_scale * (scale * dot(codes - zero_point, values) - min * sum(values))
//
// The dot product is exact, and every kernel here adds the runs in the same order. So the batch
// size changes no bit. panel-inl.h defines runs and quads, and chunks-inl.h chunks.

#if defined(SLUICE_CPU_SIMD_BLOCKS_FAST_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BLOCKS_FAST_INL_H_
#undef SLUICE_CPU_SIMD_BLOCKS_FAST_INL_H_
#else
#define SLUICE_CPU_SIMD_BLOCKS_FAST_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>
#include <utility>

#include "cpu/contracts/matmul.h"
#include "cpu/simd/blocks/chunks-inl.h"
#include "cpu/simd/blocks/dot-inl.h"
#include "cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// Fewer than the float tile's, to leave registers for the dot product's temporaries.
inline constexpr size_t kInt8TileRows = kTileRows * 2 / 3;

// A chunk that has been decoded to a byte for each weight, so that many tiles can read it without
// decoding it again. It is read like PackedRuns. Each run is stored as its quads, its scales and,
// if the format has them, its mins. Each of those is a pair of vectors.
template <class F>
struct UnpackedRuns {
  static constexpr size_t kQuads = F::kRun / 4;
  static constexpr size_t kPairsPerRun = kQuads + 1 + F::kHasMin;
  static constexpr size_t kFloatsPerOutput = kBlockK / F::kRun * kPairsPerRun;

  HWY_INLINE float* At(size_t vector, size_t run, size_t pair) const {
    return data + (run * kPairsPerRun + pair) * PanelWidth() + vector * hn::Lanes(DF());
  }
  HWY_INLINE Words Quad(size_t vector, size_t run, size_t quad) const {
    return hn::BitCast(DWords(), hn::Load(DF(), At(vector, run, quad)));
  }
  HWY_INLINE VF Scale(size_t vector, size_t run) const {
    return hn::Load(DF(), At(vector, run, kQuads));
  }
  HWY_INLINE VF AdjustedMin(size_t vector, size_t run) const {
    return hn::Load(DF(), At(vector, run, kQuads + 1));
  }

  static HWY_NOINLINE void Fill(UnpackedRuns to, PackedRuns<F> from, size_t runs,
                                Prefetcher<F>& prefetcher) {
    Prefetcher<F> ahead = prefetcher;
    HWY_UNROLL(1)
    for (size_t run = 0; run < runs; ++run) {
      if (run * F::kRun % kInt8BlockValues == 0) ahead.Step();
      for (size_t vector = 0; vector < 2; ++vector) {
        for (size_t quad = 0; quad < kQuads; ++quad) {
          hn::Store(hn::BitCast(DF(), from.Quad(vector, run, quad)), DF(),
                    to.At(vector, run, quad));
        }
        hn::Store(from.Scale(vector, run), DF(), to.At(vector, run, kQuads));
        if constexpr (F::kHasMin) {
          hn::Store(from.AdjustedMin(vector, run), DF(), to.At(vector, run, kQuads + 1));
        }
      }
    }
    prefetcher = ahead;
  }

  float* data;
};

// The int8 microkernel: sums += tokens * weights, for kRows tokens and one chunk. Runs is
// PackedRuns or UnpackedRuns. Accumulator kIndex belongs to row kIndex / 2 and vector kIndex % 2.
// The integer accumulators fill the registers, so the f32 sums, which change only once a run, stay
// in L1.
template <class F, class Runs, size_t kRows, class Indices = std::make_index_sequence<2 * kRows>>
struct Int8Tile;

template <class F, class Runs, size_t kRows, size_t... kIndex>
struct Int8Tile<F, Runs, kRows, std::index_sequence<kIndex...>> {
  static HWY_INLINE void AddRun(Runs weights, size_t run, const Int8Block* tokens,
                                float* HWY_RESTRICT sums) {
    const Int8Block* x = tokens + run / kRunsPerInt8Block;
    Sum(weights, run, x, sums, InitialSum(Token<kIndex>(x), run % kRunsPerInt8Block)...);
  }

  static HWY_NOINLINE void AddChunk(Runs weights, size_t runs, const Int8Block* tokens,
                                    float* HWY_RESTRICT sums, Prefetcher<F>& prefetcher) {
    Prefetcher<F> ahead = prefetcher;
    HWY_UNROLL(1)
    for (size_t run = 0; run < runs; ++run) {
      if (run % kRunsPerInt8Block == 0) ahead.Step();
      AddRun(weights, run, tokens, sums);
    }
    prefetcher = ahead;
  }

 private:
  using Dots = Dot<F>;
  template <size_t>
  using IntSum = typename Dots::Sum;

  static constexpr size_t kRunsPerInt8Block = kInt8BlockValues / F::kRun;

  // The block that accumulator kWhich reads, where `x` is that of row 0.
  template <size_t kWhich>
  static HWY_INLINE const Int8Block& Token(const Int8Block* x) {
    return x[kWhich / 2 * (kBlockK / kInt8BlockValues)];
  }

  static HWY_INLINE Words Broadcast(const void* word) {
    uint32_t bits;
    std::memcpy(&bits, word, sizeof(bits));
    return hn::Set(DWords(), bits);
  }

  static HWY_INLINE typename Dots::Sum InitialSum(const Int8Block& x, size_t part) {
    const typename Dots::DI d;
    return F::kByteZeroPoint == 0 ? hn::Zero(d)
                                  : hn::BitCast(d, Broadcast(&x.zero_point_correction[part]));
  }

  static HWY_INLINE void Sum(Runs weights, size_t run, const Int8Block* x, float* HWY_RESTRICT sums,
                             IntSum<kIndex>... sum) {
    const size_t part = run % kRunsPerInt8Block;
    HWY_UNROLL(8)
    for (size_t quad = 0; quad < F::kRun / 4; ++quad) {
      const Words first = weights.Quad(0, run, quad);
      const Words second = weights.Quad(1, run, quad);
      const size_t at = part * F::kRun + 4 * quad;
      ((sum = Dots::Add(sum, kIndex % 2 == 0 ? first : second,
                        Broadcast(Token<kIndex>(x).values + at))),
       ...);
    }
    (AddTo(sums + kIndex / 2 * kBlockN, weights, kIndex % 2, run, Token<kIndex>(x), sum), ...);
  }

  // Scales one run's dot product, and adds it to `sums`. The token's scale is applied last: it may
  // be huge, and could overflow an intermediate product.
  static HWY_INLINE void AddTo(float* HWY_RESTRICT sums, Runs weights, size_t vector, size_t run,
                               const Int8Block& x, typename Dots::Sum sum) {
    const DF d;
    VF dot = hn::Mul(Dots::Finish(sum), weights.Scale(vector, run));
    if constexpr (F::kHasMin) {
      const VF x_sum = hn::BitCast(d, Broadcast(&x.zero_point_correction[Int8Block::kSumIndex]));
      dot = hn::NegMulAdd(weights.AdjustedMin(vector, run), x_sum, dot);
    }
    sums += vector * hn::Lanes(d);
    hn::StoreU(hn::MulAdd(dot, hn::Set(d, x.scale), hn::LoadU(d, sums)), d, sums);
  }
};

template <class F>
class FastBlocks {
 public:
  // For more than one row, `span` outputs at a time are unpacked into L1, a chunk at a time. A few
  // rows wait on memory, which is fastest when read one panel after the other. Many rows take all
  // the panels at once, so that each tile of tokens is loaded from L2 once for them all.
  static void Multiply(const MatmulArgs& args) {
    // Q4_0 and Q5_0, whose panels are the shortest in bytes.
    if constexpr (PackedRuns<F>::kPerBlock == 1 && F::kBits < 8) {
      if (args.rows == 1 && args.packed && args.inputs <= kShortRow) {
        return MultiplyOneShortRow(args);
      }
    }
    if (args.rows == 1) return MultiplyOneRow(args);
    const size_t span = args.rows <= kFewRows ? PanelWidth() : kBlockN;
    for (size_t first = 0; first < args.outputs; first += span) {
      const size_t panels = DivCeil(HWY_MIN(span, args.outputs - first), PanelWidth());
      for (size_t input = 0; input < args.inputs; input += kBlockK) {
        const size_t block_k = HWY_MIN(kBlockK, args.inputs - input);
        const size_t runs = block_k / F::kRun;
        Prefetcher<F> ahead[kMaxPanels];
        for (size_t panel = 0; panel < panels; ++panel) {
          const size_t output = first + panel * PanelWidth();
          ahead[panel] = span == kBlockN ? ChunkReader<F>::PrefetchNextK(args, output, input)
                                         : ChunkReader<F>::PrefetchNextPanel(args, output, input);
          const PackedRuns<F> packed{
              ChunkReader<F>::Get(args, output, input, block_k, ahead[panel])};
          Unpacked::Fill(UnpackedPanel(args, panel), packed, runs, ahead[panel]);
        }
        MultiplyTiles<kInt8TileRows>(args, 0, first, panels, input, runs, ahead);
      }
    }
  }

 private:
  using Unpacked = UnpackedRuns<F>;
  static_assert(kBlockN * Unpacked::kFloatsPerOutput * sizeof(float) <=
                sizeof(WeightBuffers::unpacked));

  static constexpr size_t kMaxPanels = kBlockN / 8;  // the narrowest panel has 8 outputs
  static constexpr size_t kShortRow = 1536;          // inputs; see MultiplyOneShortRow

  static HWY_INLINE Unpacked UnpackedPanel(const MatmulArgs& args, size_t panel) {
    return {args.buffers->unpacked + panel * PanelWidth() * Unpacked::kFloatsPerOutput};
  }

  // Decodes weights in registers, with no copy in L1. Packed panels take turns, a run each, because
  // a core reads several streams faster than one.
  static HWY_NOINLINE void MultiplyOneRow(const MatmulArgs& args) {
    const size_t span = args.packed ? kBlockN : PanelWidth();
    const size_t stride = args.stride;
    // Packed Q4_0, Q5_0 and Q8_0 are read in address order, which the hardware prefetches best.
    const bool prefetch = !args.packed || PackedRuns<F>::kPerBlock > 1;
    for (size_t first = 0; first < args.outputs; first += span) {
      const size_t panels = DivCeil(HWY_MIN(span, args.outputs - first), PanelWidth());
      float* sums = args.sums + first;
      for (size_t input = 0; input < args.inputs; input += kBlockK) {
        Prefetcher<F> ahead[kMaxPanels];
        for (size_t panel = 0; panel < panels; ++panel) {
          ahead[panel] = args.packed
                             ? ChunkReader<F>::PrefetchNextK(args, panel * PanelWidth(), input)
                             : ChunkReader<F>::PrefetchNextPanel(args, first, input);
        }
        const size_t block_k = HWY_MIN(kBlockK, args.inputs - input);
        const std::byte* chunk = ChunkReader<F>::Get(args, first, input, block_k, ahead[0]);
        const Int8Block* tokens = args.tokens.Int8BlockAt(0, input);
        PackedRuns<F>::ForEach(block_k / F::kRun, [&](size_t run) SLUICE_INLINE_LAMBDA {
          HWY_UNROLL(1)
          for (size_t panel = 0; panel < panels; ++panel) {
            if (prefetch) ahead[panel].Step(DivCeil(PanelWidth() * F::kRun, kBlockK));
            Int8Tile<F, PackedRuns<F>, 1>::AddRun({chunk + panel * stride}, run, tokens,
                                                  sums + panel * PanelWidth());
          }
        });
      }
    }
  }

  // For one row with few inputs. Such a panel ends before the hardware's prefetcher has locked on
  // to it. So the panels are read one after the other, as a single stream, with software prefetches
  // that continue into the next call's weights.
  static HWY_NOINLINE void MultiplyOneShortRow(const MatmulArgs args) {
    constexpr size_t kPrefetchBytes = 1536;
    const size_t step = BlockPanel<F>::kBytes * PanelWidth();
    const size_t bytes = DivCeil(args.outputs, PanelWidth()) * args.stride;
    const uintptr_t own = Address(args.weights);
    const uintptr_t next =
        (args.next_weights != nullptr ? Address(args.next_weights) : own) - bytes;
    size_t at = 0;
    for (size_t output = 0; output < args.outputs; output += PanelWidth()) {
      for (size_t input = 0; input < args.inputs; input += F::kRun, at += step) {
        const uintptr_t ahead = (at + kPrefetchBytes < bytes ? own : next) + at + kPrefetchBytes;
        for (size_t line = 0; line < step; line += kCacheLine) Prefetch(ahead + line);
        Int8Tile<F, PackedRuns<F>, 1>::AddRun(
            {args.weights + at}, 0, args.tokens.Int8BlockAt(0, input), args.sums + output);
      }
    }
  }

  // Covers the rows from `row` on with tiles of kHeight rows, and the remainder with smaller tiles.
  template <size_t kHeight>
  static HWY_INLINE void MultiplyTiles(const MatmulArgs& args, size_t row, size_t first,
                                       size_t panels, size_t input, size_t runs,
                                       Prefetcher<F>* ahead) {
    for (; row + kHeight <= args.rows; row += kHeight) {
      for (size_t panel = 0; panel < panels; ++panel) {
        Int8Tile<F, Unpacked, kHeight>::AddChunk(
            UnpackedPanel(args, panel), runs, args.tokens.Int8BlockAt(row, input),
            args.sums + row * kBlockN + first + panel * PanelWidth(), ahead[panel]);
      }
    }
    if constexpr (kHeight > 1)
      MultiplyTiles<kHeight / 2>(args, row, first, panels, input, runs, ahead);
  }
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_FAST_INL_H_
