// Block weights at fast precision, for more than one row. A K block of them is unpacked into L1,
// and register tiles of int8 dot products pass over it.

#if defined(SLUICE_CPU_SIMD_BLOCKS_INT8_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BLOCKS_INT8_TILE_INL_H_
#undef SLUICE_CPU_SIMD_BLOCKS_INT8_TILE_INL_H_
#else
#define SLUICE_CPU_SIMD_BLOCKS_INT8_TILE_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <utility>

#include "cpu/contracts/matmul.h"
#include "cpu/simd/blocks/chunks-inl.h"
#include "cpu/simd/blocks/dot-inl.h"
#include "cpu/simd/blocks/unpacked-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// sums += tokens * weights, for kRows tokens and one K block of a strip. Accumulator kIndex belongs
// to row kIndex / kStripVectors and vector kIndex % kStripVectors. The integer accumulators fill
// the registers, so the f32 sums, which change only once a run, stay in L1.
template <class Dots, size_t kRows, class Indices = std::make_index_sequence<kStripVectors * kRows>>
struct Int8Tile;

template <class Dots, size_t kRows, size_t... kIndex>
struct Int8Tile<Dots, kRows, std::index_sequence<kIndex...>> {
  // Takes a Step of the prefetcher for each run.
  static HWY_NOINLINE void Run(UnpackedStrip weights, size_t runs, int zero_point,
                               const Int8Block* tokens, float* HWY_RESTRICT sums,
                               Prefetcher& prefetcher) {
    Prefetcher ahead = prefetcher;
    HWY_UNROLL(1)
    for (size_t run = 0; run < runs; ++run) {
      ahead.Step();
      const Int8Block* x = tokens + run / Dots::kRunsPerGroup;
      AddRun(weights, run, x, sums,
             Dots::Start(Token<kIndex>(x), run % Dots::kRunsPerGroup, zero_point)...);
    }
    prefetcher = ahead;
  }

 private:
  template <size_t>
  using IntSum = VBits;

  // The block that accumulator kWhich reads, where `x` is that of row 0.
  template <size_t kWhich>
  static HWY_INLINE const Int8Block& Token(const Int8Block* x) {
    return x[kWhich / kStripVectors * kChunkGroups];
  }

  static HWY_INLINE void AddRun(UnpackedStrip weights, size_t run, const Int8Block* x,
                                float* HWY_RESTRICT sums, IntSum<kIndex>... sum) {
    constexpr size_t kQuads = Dots::kRun / 4;
    const size_t part = run % Dots::kRunsPerGroup;
    HWY_UNROLL(8)
    for (size_t quad = 0; quad < kQuads; ++quad) {
      ((sum = Dots::Add(sum, weights.Quad(run * kQuads + quad, kIndex % kStripVectors),
                        Broadcast(Token<kIndex>(x).values + part * Dots::kRun + 4 * quad))),
       ...);
    }
    (AddTo(sums + kIndex / kStripVectors * kBlockN, weights, run, kIndex % kStripVectors,
           Token<kIndex>(x), sum),
     ...);
  }

  static HWY_INLINE void AddTo(float* HWY_RESTRICT sums, UnpackedStrip weights, size_t run,
                               size_t vector, const Int8Block& x, VBits sum) {
    const DF d;
    sums += vector * hn::Lanes(d);
    const VF min = Dots::kHasMin ? weights.Min(run, vector) : hn::Zero(d);
    hn::StoreU(Dots::AddTo(hn::LoadU(d, sums), sum, weights.Scale(run, vector), min, x,
                           run % Dots::kRunsPerGroup),
               d, sums);
  }
};

template <class Dots>
class ManyRows {
 public:
  // Every method but the instruction needs registers for its temporaries.
  static constexpr size_t kTileRows = Dots::kMethod == DotMethod::kInstruction ? 6 : 4;

  // `subtract` and `zero_point` are the DotPlan's.
  //
  // A few rows wait on memory, which is fastest when read one strip after the other. Many rows take
  // all the strips at once, so that each tile of tokens is loaded from L2 once for them all.
  static HWY_NOINLINE void Multiply(const BlockSource& source, int subtract, int zero_point,
                                    const MatmulArgs& args) {
    const ChunkReader chunks(source.layout, args);
    const size_t span = args.rows <= kFewRows ? StripWidth() : kBlockN;
    for (size_t first = 0; first < args.outputs; first += span) {
      const size_t outputs = HWY_MIN(span, args.outputs - first);
      const size_t strips = DivCeil(outputs, StripWidth());
      for (size_t input = 0; input < args.inputs; input += kBlockK) {
        const size_t groups = chunks.Groups(input);
        const size_t runs = groups * Dots::kRunsPerGroup;
        Prefetcher ahead = args.rows <= kFewRows ? chunks.PrefetchNextSpan(first, input, span)
                                                 : chunks.PrefetchNextK(first, input, span);
        ahead.Pace(strips * (groups * kStripVectors / 2 + runs * DivCeil(args.rows, kTileRows)));
        for (size_t output = 0; output < strips * StripWidth(); output += PanelWidth()) {
          const UnpackedStrip to{Strip(args, output / StripWidth()).data + output % StripWidth()};
          // Past the last panel, a strip repeats it.
          const size_t from = output < outputs ? output : output - PanelWidth();
          source.unpack(chunks.Get(first + from, input, ahead), 0, groups,
                        static_cast<uint8_t>(subtract), to, ahead);
          if constexpr (Dots::kHasMin && Dots::kHasZeroPoint) AdjustMins(to, runs, zero_point);
        }
        for (size_t row = 0; row < args.rows;) {
          const auto [rows, tile] = LargestTile(args.rows - row);
          for (size_t strip = 0; strip < strips; ++strip) {
            tile(Strip(args, strip), runs, zero_point, args.tokens.Int8BlockAt(row, input),
                 args.sums + row * kBlockN + first + strip * StripWidth(), ahead);
          }
          row += rows;
        }
      }
    }
  }

 private:
  struct Tile {
    size_t rows;
    decltype(&Int8Tile<Dots, 1>::Run) run;
  };

  // Heights are 1 and the even numbers. Eight rows go as two fours, which hide more latency.
  template <size_t kHeight = kTileRows>
  static HWY_INLINE Tile LargestTile(size_t rows) {
    if constexpr (kHeight > 1) {
      if (rows < kHeight || (kHeight == 6 && rows == 8))
        return LargestTile<HWY_MAX(kHeight - 2, 1)>(rows);
    }
    return {kHeight, Int8Tile<Dots, kHeight>::Run};
  }

  static HWY_INLINE UnpackedStrip Strip(const MatmulArgs& args, size_t index) {
    return {args.buffers->codes + index * StripWidth() * UnpackedStrip::kLines};
  }

  static HWY_INLINE void AdjustMins(UnpackedStrip panel, size_t runs, int zero_point) {
    for (size_t i = 0; i < 2 * runs; ++i) {
      const size_t run = i / 2, vector = i % 2;
      hn::Store(Dots::AdjustedMin(panel.Scale(run, vector), panel.Min(run, vector), zero_point),
                DF(), panel.At(UnpackedStrip::kMinLine + run, vector));
    }
  }
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_INT8_TILE_INL_H_
