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
// the registers, so the f32 sums, which change only once a group, stay in L1.
template <class Dots, size_t kRows, class Indices = std::make_index_sequence<kStripVectors * kRows>>
struct Int8Tile;

template <class Dots, size_t kRows, size_t... kIndex>
struct Int8Tile<Dots, kRows, std::index_sequence<kIndex...>> {
  // Takes a Step of the prefetcher for each group.
  static HWY_NOINLINE void Run(UnpackedStrip weights, size_t groups, int zero_point,
                               const Int8Block* x, float* HWY_RESTRICT sums,
                               Prefetcher& prefetcher) {
    Prefetcher ahead = prefetcher;
    HWY_ALIGN float products[sizeof...(kIndex) * kMaxLanes];  // of a group's first run, of two
    HWY_UNROLL(1)
    for (size_t group = 0; group < groups; ++group, ++x) {
      ahead.Step();
      AddRun<0>(weights, group, x, products, sums, Dots::Start(Token<kIndex>(x), 0, zero_point)...);
      if constexpr (Dots::kRunsPerGroup == 2) {
        HWY_FENCE;  // or compilers mix the two runs, and spill the accumulators
        AddRun<1>(weights, group, x, products, sums,
                  Dots::Start(Token<kIndex>(x), 1, zero_point)...);
      }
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

  template <size_t kPart>
  static HWY_INLINE void AddRun(UnpackedStrip weights, size_t group, const Int8Block* x,
                                float* HWY_RESTRICT products, float* HWY_RESTRICT sums,
                                IntSum<kIndex>... sum) {
    constexpr size_t kQuads = Dots::kRun / 4;
    const size_t run = group * Dots::kRunsPerGroup + kPart;
    HWY_UNROLL(8)
    for (size_t quad = 0; quad < kQuads; ++quad) {
      ((sum = Dots::Add(sum, weights.Quad(run * kQuads + quad, kIndex % kStripVectors),
                        Broadcast(Token<kIndex>(x).values + kPart * Dots::kRun + 4 * quad))),
       ...);
    }
    (EndRun<kPart>(weights, run, kIndex % kStripVectors, Token<kIndex>(x), sum,
                   products + kIndex * hn::Lanes(DF()), sums + kIndex / kStripVectors * kBlockN),
     ...);
  }

  template <size_t kPart>
  static HWY_INLINE void EndRun(UnpackedStrip weights, size_t run, size_t vector,
                                const Int8Block& x, VBits sum, float* HWY_RESTRICT saved,
                                float* HWY_RESTRICT row_sums) {
    const DF d;
    const VF product =
        Dots::EndRun(kPart == 0 ? hn::Zero(d) : hn::Load(d, saved), sum, weights.Scale(run, vector),
                     Dots::kHasMin ? weights.Min(run, vector) : hn::Zero(d), x, kPart);
    if constexpr (kPart + 1 < Dots::kRunsPerGroup) return hn::Store(product, d, saved);
    float* total = row_sums + vector * hn::Lanes(d);
    hn::StoreU(Dots::EndGroup(hn::LoadU(d, total), product, x), d, total);
  }
};

template <class Dots>
class ManyRows {
 public:
  // With two runs to a group, half of the registers hold the first run's products. Every method
  // but the instruction needs registers for its temporaries, and does better to spill the products.
  static constexpr size_t kTileRows =
      Dots::kMethod == DotMethod::kInstruction ? 6 / Dots::kRunsPerGroup : 4;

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
        Prefetcher ahead = args.rows <= kFewRows ? chunks.PrefetchNextSpan(first, input, span)
                                                 : chunks.PrefetchNextK(first, input, span);
        ahead.Pace(strips * groups * (kStripVectors / 2 + DivCeil(args.rows, kTileRows)));
        for (size_t output = 0; output < strips * StripWidth(); output += PanelWidth()) {
          const UnpackedStrip to{Strip(args, output / StripWidth()).data + output % StripWidth()};
          // Past the last panel, a strip repeats it.
          const size_t from = output < outputs ? output : output - PanelWidth();
          source.unpack(chunks.Get(first + from, input, ahead), 0, groups,
                        static_cast<uint8_t>(subtract), to, ahead);
          if constexpr (Dots::kHasMin && Dots::kHasZeroPoint) AdjustMins(to, groups, zero_point);
        }
        for (size_t row = 0; row < args.rows;) {
          const auto [rows, tile] = LargestTile(args.rows - row);
          for (size_t strip = 0; strip < strips; ++strip) {
            tile(Strip(args, strip), groups, zero_point, args.tokens.Int8BlockAt(row, input),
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

  // The heights are kTileRows, and 4, 2 and 1 below it. Two equal tiles hide more latency than a
  // tall and a short one, so eight rows go as 4 + 4 and not 6 + 2.
  template <size_t kHeight = kTileRows>
  static HWY_INLINE Tile LargestTile(size_t rows) {
    if constexpr (kHeight > 1) {
      constexpr size_t kNext = kHeight > 4 ? 4 : kHeight > 2 ? 2 : 1;
      const bool as_two = kHeight < 2 * kNext && rows == 2 * kNext;
      if (rows < kHeight || as_two) return LargestTile<kNext>(rows);
    }
    return {kHeight, Int8Tile<Dots, kHeight>::Run};
  }

  static HWY_INLINE UnpackedStrip Strip(const MatmulArgs& args, size_t index) {
    return {args.buffers->codes + index * StripWidth() * UnpackedStrip::kLines};
  }

  static HWY_INLINE void AdjustMins(UnpackedStrip panel, size_t groups, int zero_point) {
    for (size_t i = 0; i < 2 * groups * Dots::kRunsPerGroup; ++i) {
      const size_t run = i / 2, vector = i % 2;
      hn::Store(Dots::AdjustedMin(panel.Scale(run, vector), panel.Min(run, vector), zero_point),
                DF(), panel.At(UnpackedStrip::kMinLine + run, vector));
    }
  }
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_INT8_TILE_INL_H_
