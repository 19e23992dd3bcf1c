// Block weights at fast precision: integer dot products with int8 tokens. Each run's exact dot
// product is scaled and added to its output in turn, in every kernel, so the batch changes no bit.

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

#include "cpu/kernels.h"
#include "cpu/simd/blocks/chunks-inl.h"
#include "cpu/simd/blocks/dot-inl.h"
#include "cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

inline constexpr size_t kInt8TileRows = kTileRows * 2 / 3;

// A chunk that has been unpacked to a byte a weight, for many tiles to read. Each run is its quads,
// its scales and its mins, a pair of vectors each.
template <class F>
struct UnpackedRuns {
  static constexpr size_t kQuads = F::kRun / 4;
  static constexpr size_t kPairsPerRun = kQuads + 1 + F::kHasMin;
  static constexpr size_t kFloatsPerOutput = kDepth / F::kRun * kPairsPerRun;

  HWY_INLINE float* At(size_t vector, size_t run, size_t pair) const {
    return data + (run * kPairsPerRun + pair) * PairLanes() + vector * hn::Lanes(DF());
  }
  HWY_INLINE Words Quad(size_t vector, size_t run, size_t quad) const {
    return hn::BitCast(DWords(), hn::Load(DF(), At(vector, run, quad)));
  }
  HWY_INLINE VF Scale(size_t vector, size_t run) const {
    return hn::Load(DF(), At(vector, run, kQuads));
  }
  HWY_INLINE VF CentredMin(size_t vector, size_t run) const {
    return hn::Load(DF(), At(vector, run, kQuads + 1));
  }

  static HWY_NOINLINE void Fill(UnpackedRuns to, PackedRuns<F> from, size_t runs,
                                Lookahead<F>& lookahead) {
    Lookahead<F> ahead = lookahead;
    HWY_UNROLL(1)
    for (size_t run = 0; run < runs; ++run) {
      if (run * F::kRun % kInt8Values == 0) ahead.Step();
      for (size_t vector = 0; vector < 2; ++vector) {
        for (size_t quad = 0; quad < kQuads; ++quad) {
          hn::Store(hn::BitCast(DF(), from.Quad(vector, run, quad)), DF(),
                    to.At(vector, run, quad));
        }
        hn::Store(from.Scale(vector, run), DF(), to.At(vector, run, kQuads));
        if constexpr (F::kHasMin) {
          hn::Store(from.CentredMin(vector, run), DF(), to.At(vector, run, kQuads + 1));
        }
      }
    }
    lookahead = ahead;
  }

  float* data;
};

// sums += tokens * weights, for kRows tokens and one chunk. The integer sums fill the registers,
// and the f32 sums, which change once a run, stay in L1.
template <class F, class Runs, size_t kRows, class Indices = std::make_index_sequence<2 * kRows>>
struct Int8Tile;

template <class F, class Runs, size_t kRows, size_t... kIndex>
struct Int8Tile<F, Runs, kRows, std::index_sequence<kIndex...>> {
  static HWY_INLINE void AddRun(Runs weights, size_t run, const Int8Block* tokens,
                                float* HWY_RESTRICT sums) {
    const Int8Block* x = tokens + run / kRunsPerBlock;
    Sum(weights, run, x, sums, Start(Token<kIndex>(x), run % kRunsPerBlock)...);
  }

  static HWY_NOINLINE void Run(Runs weights, size_t runs, const Int8Block* tokens,
                               float* HWY_RESTRICT sums, Lookahead<F>& lookahead) {
    Lookahead<F> ahead = lookahead;
    HWY_UNROLL(1)
    for (size_t run = 0; run < runs; ++run) {
      if (run % kRunsPerBlock == 0) ahead.Step();
      AddRun(weights, run, tokens, sums);
    }
    lookahead = ahead;
  }

 private:
  using Dots = Dot<F>;
  template <size_t>
  using IntSum = typename Dots::Sum;

  static constexpr size_t kRunsPerBlock = kInt8Values / F::kRun;

  template <size_t kWhich>
  static HWY_INLINE const Int8Block& Token(const Int8Block* x) {
    return x[kWhich / 2 * (kDepth / kInt8Values)];
  }

  static HWY_INLINE Words Broadcast(const void* word) {
    uint32_t bits;
    std::memcpy(&bits, word, sizeof(bits));
    return hn::Set(DWords(), bits);
  }

  static HWY_INLINE typename Dots::Sum Start(const Int8Block& x, size_t part) {
    const typename Dots::DI d;
    return F::kCentre == 0 ? hn::Zero(d) : hn::BitCast(d, Broadcast(&x.starts[part]));
  }

  static HWY_INLINE void Sum(Runs weights, size_t run, const Int8Block* x, float* HWY_RESTRICT sums,
                             IntSum<kIndex>... sum) {
    const size_t part = run % kRunsPerBlock;
    HWY_UNROLL(8)
    for (size_t quad = 0; quad < F::kRun / 4; ++quad) {
      const Words first = weights.Quad(0, run, quad);
      const Words second = weights.Quad(1, run, quad);
      const size_t at = part * F::kRun + 4 * quad;
      ((sum = Dots::Add(sum, kIndex % 2 == 0 ? first : second,
                        Broadcast(Token<kIndex>(x).values + at))),
       ...);
    }
    (AddTo(sums + kIndex / 2 * kGroup, weights, kIndex % 2, run, Token<kIndex>(x), sum), ...);
  }

  // The token's scale comes last: before that, nothing can overflow.
  static HWY_INLINE void AddTo(float* HWY_RESTRICT sums, Runs weights, size_t vector, size_t run,
                               const Int8Block& x, typename Dots::Sum sum) {
    const DF d;
    VF dot = hn::Mul(Dots::Finish(sum), weights.Scale(vector, run));
    if constexpr (F::kHasMin) {
      const VF x_sum = hn::BitCast(d, Broadcast(&x.starts[1]));
      dot = hn::NegMulAdd(weights.CentredMin(vector, run), x_sum, dot);
    }
    sums += vector * hn::Lanes(d);
    hn::StoreU(hn::MulAdd(dot, hn::Set(d, x.scale), hn::LoadU(d, sums)), d, sums);
  }
};

template <class F>
class FastBlocks {
 public:
  // A few rows wait on memory, which is fastest one panel after the other. Many rows unpack a chunk
  // of every panel into L1, so that each tile of tokens comes from L2 once for them all.
  static void Multiply(const Product& product) {
    if constexpr (PackedRuns<F>::kPerBlock == 1 && F::kBits < 8) {
      if (product.rows == 1 && product.packed && product.inputs <= kShortRow) {
        return MultiplyOneShortRow(product);
      }
    }
    if (product.rows == 1) return MultiplyOneRow(product);
    const size_t span = product.rows <= kFewRows ? PairLanes() : kGroup;
    for (size_t first = 0; first < product.outputs; first += span) {
      const size_t panels = DivCeil(HWY_MIN(span, product.outputs - first), PairLanes());
      for (size_t input = 0; input < product.inputs; input += kDepth) {
        const size_t depth = HWY_MIN(kDepth, product.inputs - input);
        const size_t runs = depth / F::kRun;
        Lookahead<F> ahead[kMostPanels];
        for (size_t panel = 0; panel < panels; ++panel) {
          const size_t output = first + panel * PairLanes();
          ahead[panel] = span == kGroup ? Chunks<F>::Below(product, output, input)
                                        : Chunks<F>::Following(product, output, input);
          const PackedRuns<F> packed{Chunks<F>::Get(product, output, input, depth, ahead[panel])};
          Unpacked::Fill(PanelAt(product, panel), packed, runs, ahead[panel]);
        }
        Tiles<kInt8TileRows>(product, 0, first, panels, input, runs, ahead);
      }
    }
  }

 private:
  using Unpacked = UnpackedRuns<F>;
  static_assert(kGroup * Unpacked::kFloatsPerOutput * sizeof(float) <= sizeof(Workspace::floats));

  static constexpr size_t kMostPanels = kGroup / 8;
  static constexpr size_t kShortRow = 1536;

  static HWY_INLINE Unpacked PanelAt(const Product& product, size_t panel) {
    return {product.workspace->floats + panel * PairLanes() * Unpacked::kFloatsPerOutput};
  }

  // Weights go from memory straight to the multipliers. Packed panels take turns by the run, as a
  // core reads several streams faster than one.
  static HWY_NOINLINE void MultiplyOneRow(const Product& product) {
    const size_t span = product.packed ? kGroup : PairLanes();
    const size_t stride = product.stride;
    // The hardware's own prefetcher does best, unless a block is read out of order.
    const bool prefetch = !product.packed || PackedRuns<F>::kPerBlock > 1;
    for (size_t first = 0; first < product.outputs; first += span) {
      const size_t panels = DivCeil(HWY_MIN(span, product.outputs - first), PairLanes());
      float* sums = product.sums + first;
      for (size_t input = 0; input < product.inputs; input += kDepth) {
        Lookahead<F> ahead[kMostPanels];
        for (size_t panel = 0; panel < panels; ++panel) {
          ahead[panel] = product.packed ? Chunks<F>::Below(product, panel * PairLanes(), input)
                                        : Chunks<F>::Following(product, first, input);
        }
        const size_t depth = HWY_MIN(kDepth, product.inputs - input);
        const std::byte* chunk = Chunks<F>::Get(product, first, input, depth, ahead[0]);
        const Int8Block* tokens = product.tokens.BlockAt(0, input);
        PackedRuns<F>::ForEach(depth / F::kRun, [&](size_t run) SLUICE_INLINE_LAMBDA {
          HWY_UNROLL(1)
          for (size_t panel = 0; panel < panels; ++panel) {
            if (prefetch) ahead[panel].Step(DivCeil(PairLanes() * F::kRun, kDepth));
            Int8Tile<F, PackedRuns<F>, 1>::AddRun({chunk + panel * stride}, run, tokens,
                                                  sums + panel * PairLanes());
          }
        });
      }
    }
  }

  // A short panel of small blocks ends before the hardware's prefetcher has caught on. So these are
  // read as the one stream that they are in memory, and its prefetches run on into the next
  // product.
  static HWY_NOINLINE void MultiplyOneShortRow(const Product product) {
    constexpr size_t kAheadBytes = 1536;
    const size_t step = BlockPanel<F>::kBytes * PairLanes();
    const size_t bytes = DivCeil(product.outputs, PairLanes()) * product.stride;
    const uintptr_t own = Address(product.weights);
    const uintptr_t next = (product.next != nullptr ? Address(product.next) : own) - bytes;
    size_t at = 0;
    for (size_t output = 0; output < product.outputs; output += PairLanes()) {
      for (size_t input = 0; input < product.inputs; input += F::kRun, at += step) {
        const uintptr_t ahead = (at + kAheadBytes < bytes ? own : next) + at + kAheadBytes;
        for (size_t line = 0; line < step; line += kCacheLine) Prefetch(ahead + line);
        Int8Tile<F, PackedRuns<F>, 1>::AddRun(
            {product.weights + at}, 0, product.tokens.BlockAt(0, input), product.sums + output);
      }
    }
  }

  // Tiles of kHeight from `row` on, and lower ones for the rest.
  template <size_t kHeight>
  static HWY_INLINE void Tiles(const Product& product, size_t row, size_t first, size_t panels,
                               size_t input, size_t runs, Lookahead<F>* ahead) {
    for (; row + kHeight <= product.rows; row += kHeight) {
      for (size_t panel = 0; panel < panels; ++panel) {
        Int8Tile<F, Unpacked, kHeight>::Run(
            PanelAt(product, panel), runs, product.tokens.BlockAt(row, input),
            product.sums + row * kGroup + first + panel * PairLanes(), ahead[panel]);
      }
    }
    if constexpr (kHeight > 1) Tiles<kHeight / 2>(product, row, first, panels, input, runs, ahead);
  }
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_FAST_INL_H_
