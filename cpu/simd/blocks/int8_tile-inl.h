// Block weights at fast precision, for many rows. A K block of them is unpacked into L1,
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
#include "cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// sums += tokens * weights, for kRows tokens and one K block of a strip. Accumulator kIndex belongs
// to row kIndex / kStripVectors and vector kIndex % kStripVectors. Each has an integer sum for the
// run, and an f32 total, which changes only once a group and so is the one that compilers spill.
template <class Dots, size_t kRows, class Indices = std::make_index_sequence<kStripVectors * kRows>>
struct Int8Tile;

template <class Dots, size_t kRows, size_t... kIndex>
struct Int8Tile<Dots, kRows, std::index_sequence<kIndex...>> {
  // Takes a Step of the prefetcher for each group.
  static HWY_NOINLINE void Run(UnpackedStrip weights, size_t groups, int zero_point,
                               const Int8Block* x, float* HWY_RESTRICT sums,
                               Prefetcher& prefetcher) {
    Sum(weights, groups, Dots::kKind == DotKind::kVnni ? VnniZeroPoint(Dots::kScaling) : zero_point,
        x, sums, prefetcher,
        (Dots::kHasSubBlocks ? hn::Zero(DF()) : hn::LoadU(DF(), Sums<kIndex>(sums)))...);
  }

 private:
  template <size_t>
  using IntSum = VBits;

  // Accumulator kWhich's place in the tokens, where `x` is that of row 0, and in the sums.
  template <size_t kWhich>
  static HWY_INLINE const Int8Block* Token(const Int8Block* x) {
    return x + kWhich / kStripVectors * kChunkGroups;
  }
  template <size_t kWhich>
  static HWY_INLINE float* Sums(float* sums) {
    return sums + kWhich / kStripVectors * kBlockN + kWhich % kStripVectors * hn::Lanes(DF());
  }

  static HWY_INLINE void Sum(UnpackedStrip weights, size_t groups, int zero_point,
                             const Int8Block* x, float* HWY_RESTRICT sums, Prefetcher& prefetcher,
                             Accumulator<kIndex>... total) {
    Prefetcher ahead = prefetcher;
    HWY_ALIGN float products[sizeof...(kIndex) * kMaxLanes];  // of a group's first run, of two
    HWY_UNROLL(1)
    for (size_t group = 0; group < groups; ++group) {
      ahead.Step();
      AddRun<0>(weights, group, x + group, products, total...,
                Dots::Start(*Token<kIndex>(x + group), 0, zero_point)...);
      if constexpr (Dots::kSumsPerGroup == 2) {
        HWY_FENCE;  // or compilers mix the two runs, and spill the accumulators
        AddRun<1>(weights, group, x + group, products, total...,
                  Dots::Start(*Token<kIndex>(x + group), 1, zero_point)...);
      }
    }
    prefetcher = ahead;
    if constexpr (Dots::kHasSubBlocks) EndBlock(weights, x, sums, total..., ZeroFor<kIndex>()...);
    (hn::StoreU(total, DF(), Sums<kIndex>(sums)), ...);
  }

  template <size_t kPart>
  static HWY_INLINE void AddRun(UnpackedStrip weights, size_t group, const Int8Block* x,
                                float* HWY_RESTRICT products, Accumulator<kIndex>&... total,
                                IntSum<kIndex>... sum) {
    constexpr size_t kQuads = kGroupQuads / Dots::kSumsPerGroup;
    const size_t run = group * Dots::kSumsPerGroup + kPart;
    HWY_UNROLL(8)
    for (size_t quad = 0; quad < kQuads; ++quad) {
      // Opaque, or GCC loads the weights again for every row.
      ((sum = Dots::Add(sum, Opaque(weights.Quad(run * kQuads + quad, kIndex % kStripVectors)),
                        Broadcast(Token<kIndex>(x)->values + kPart * Dots::kRun + 4 * quad))),
       ...);
    }
    (EndRun<kPart>(weights, run, kIndex % kStripVectors, *Token<kIndex>(x), sum,
                   products + kIndex * hn::Lanes(DF()), total),
     ...);
  }

  template <size_t kPart>
  static HWY_INLINE void EndRun(UnpackedStrip weights, size_t run, size_t vector,
                                const Int8Block& x, VBits sum, float* HWY_RESTRICT saved,
                                VF& total) {
    const DF d;
    const VF product =
        Dots::EndRun(kPart == 0 ? hn::Zero(d) : hn::Load(d, saved), sum, weights.Scale(run, vector),
                     Dots::kHasMin ? weights.Min(run, vector) : hn::Zero(d), x, kPart);
    if constexpr (kPart + 1 < Dots::kSumsPerGroup) return hn::Store(product, d, saved);
    total = Dots::EndGroup(total, product, x);
  }

  // Turns the block's dots into the new sums.
  static HWY_INLINE void EndBlock(UnpackedStrip weights, const Int8Block* x, float* sums,
                                  Accumulator<kIndex>&... total, Accumulator<kIndex>... mins) {
    HWY_UNROLL(2)
    for (size_t run = 0; run < (Dots::kHasMin ? kBlockK / Dots::kRun : 0); ++run) {
      ((mins = Dots::AddMin(mins, weights.Min(run, kIndex % kStripVectors), Token<kIndex>(x), run)),
       ...);
    }
    ((total = Dots::EndBlock(hn::LoadU(DF(), Sums<kIndex>(sums)), total,
                             weights.BlockScale(kIndex % kStripVectors), mins)),
     ...);
  }
};

template <class Dots>
class ManyRows {
 public:
  // Measured. With 32 registers, three rows keep their totals in registers too, and x86 then has
  // enough independent dot products. Runs of 16, and every method but the instruction, need
  // registers for their temporaries.
  static constexpr size_t kTileRows = Dots::kMethod != DotMethod::kInstruction ? 4
                                      : HWY_ARCH_X86 && kVectorRegisters == 32 ? 3
                                      : Dots::kSumsPerGroup == 2               ? 4
                                                                               : 6;

  // `subtract` and `zero_point` are the DotPlan's.
  //
  // A few rows wait on memory, which is fastest when read one strip after the other. Many rows take
  // all the strips at once, so that each tile of tokens is loaded from L2 once for them all.
  static HWY_NOINLINE void Multiply(const BlockSource& source, int subtract, int zero_point,
                                    const MatmulArgs& args) {
    const size_t span = args.rows <= kFewRows ? StripWidth() : kBlockN;
    for (size_t first = 0; first < args.outputs; first += span) {
      const size_t outputs = HWY_MIN(span, args.outputs - first);
      const size_t strips = DivCeil(outputs, StripWidth());
      for (size_t input = 0; input < args.inputs; input += kBlockK) {
        const size_t groups = ChunkReader::GroupsFrom(args, input);
        Prefetcher ahead = args.rows <= kFewRows
                               ? PrefetchNextRows(source.shape, args, first, input, span)
                               : PrefetchNextK(source.shape, args, first, input, span);
        ahead.Pace(strips * (kStripVectors + groups * DivCeil(args.rows, kTileRows)));
        source.UnpackStrips(args, first, input, strips * kStripVectors, subtract, ahead);
        for (size_t vector = 0; vector < strips * kStripVectors; ++vector) {
          PrepareScales(VectorOfStrips(args, vector), groups, zero_point);
        }
        for (size_t row = 0; row < args.rows;) {
          const auto [rows, tile] = LargestTile(args.rows - row);
          for (size_t strip = 0; strip < strips; ++strip) {
            tile(VectorOfStrips(args, strip * kStripVectors), groups, zero_point,
                 args.tokens.Int8BlockAt(row, input),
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

  // Puts the scales and mins of one vector of outputs into the forms that Dots takes.
  static HWY_INLINE void PrepareScales(UnpackedStrip strip, size_t groups, int zero_point) {
    const DF d;
    const VF block_scale = strip.BlockScale(0);
    for (size_t run = 0; run < groups * Dots::kRunsPerGroup; ++run) {
      const VF scale = strip.Scale(run, 0);
      if constexpr (Dots::kScaling == Scaling::kBefore) {
        for (size_t quad = run * Dots::kRun / 4; quad < (run + 1) * Dots::kRun / 4; ++quad) {
          hn::Store(hn::BitCast(d, Dots::ScaledCodes(strip.Quad(quad, 0), scale)), d,
                    strip.At(quad, 0));
        }
      }
      if constexpr (Dots::kHasMin && Dots::kHasZeroPoint) {
        hn::Store(Dots::AdjustedMin(block_scale, scale, strip.Min(run, 0), zero_point), d,
                  strip.At(UnpackedStrip::kMinLine + run, 0));
      }
      if constexpr (Dots::kScalesAsIntegers) {
        hn::Store(Dots::RunScale(scale), d, strip.At(UnpackedStrip::kScaleLine + run, 0));
      }
    }
    hn::Store(Dots::BlockFactor(block_scale), d, strip.At(UnpackedStrip::kBlockScaleLine, 0));
  }
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_INT8_TILE_INL_H_
