// Block weights at fast precision, for a few rows. Each group is decoded in registers, and
// multiplied there by every token.

#if defined(SLUICE_CPU_SIMD_BLOCKS_GEMV_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BLOCKS_GEMV_INL_H_
#undef SLUICE_CPU_SIMD_BLOCKS_GEMV_INL_H_
#else
#define SLUICE_CPU_SIMD_BLOCKS_GEMV_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <utility>

#include "cpu/contracts/matmul.h"
#include "cpu/simd/blocks/chunks-inl.h"
#include "cpu/simd/blocks/dot-inl.h"
#include "cpu/simd/blocks/formats-inl.h"
#include "cpu/simd/blocks/unpacked-inl.h"
#include "cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

inline constexpr size_t kMaxGemvRows = 8;

// sums += tokens * weights, for that many groups of one chunk. Meanwhile it prefetches as many
// bytes as a chunk has from `ahead` on, less those that ChunkReader has.
using ChunkKernel = void(const float* chunk, size_t groups, const Int8Block* x, size_t rows,
                         float* sums, uintptr_t ahead);

// The same for one row and the first `inputs`, which are whole chunks, from where they lie in
// `rows`.
using RowKernel = void(EvenRows rows, size_t inputs, Tokens x, float* sums, uintptr_t ahead);

// Takes the vectors of outputs one after the other, and prefetches the rows of the next. So the
// weights come from memory as one stream, which goes on into the next call's. `add_rows` may be
// null.
HWY_MAYBE_UNUSED static HWY_NOINLINE void MultiplyChunks(const ChunkShape& shape, ChunkKernel* add,
                                                         RowKernel* add_rows,
                                                         const MatmulArgs& args) {
  const size_t lanes = hn::Lanes(DF());
  for (size_t output = 0; output < args.outputs; output += lanes) {
    const ChunkReader chunks(shape, args, output);
    uintptr_t ahead = NextRows(args, output, lanes);
    size_t input = add_rows != nullptr ? chunks.InputsInWholeChunks() : 0;
    if (input != 0) {
      add_rows({args.weights + output * args.stride, args.stride}, input, args.tokens,
               args.sums + output, ahead);
      ahead += input / kBlockK * lanes * shape.row_bytes;
    }
    for (; input < args.inputs; input += kBlockK) {
      add(chunks.Get(input, ahead), ChunkReader::GroupsFrom(args, input),
          args.tokens.Int8BlockAt(0, input), args.rows, args.sums + output, ahead);
      ahead += lanes * shape.row_bytes;
    }
  }
}

template <class F, class Instruction, bool kOneRow, class Indices = AllGroups>
class Gemv;

// kIndex counts a chunk's groups, and also a group's quads.
template <class F, class Instruction, bool kOneRow, size_t... kIndex>
class Gemv<F, Instruction, kOneRow, std::index_sequence<kIndex...>> {
 public:
  static void Multiply(const MatmulArgs& args) {
    RowKernel* add_rows = nullptr;
    if constexpr (kJoinsTransposing) add_rows = AddWholeChunks;
    MultiplyChunks(ShapeOf<F>(), AddChunk, add_rows, args);
  }

 private:
  using Plan = DotPlan<F, Instruction, kOneRow ? Sharing::kOneRow : Sharing::kFewRows>;
  using Dots = typename Plan::Dots;
  static_assert(kGroupQuads == kChunkGroups);
  static constexpr size_t kRuns = Dots::kRunsPerGroup;
  static constexpr size_t kMaxRows = kOneRow ? 1 : kMaxGemvRows;

  template <size_t>
  using Quad = Words;

  // One function for both keeps some words in registers, and gains a tenth or more on AVX2. Larger
  // formats wait for memory, and grids for their lookups.
  static constexpr bool kJoinsTransposing = kOneRow && HWY_TARGET == HWY_AVX2 &&
                                            !HWY_IS_DEBUG_BUILD && !kHasGrid<F> &&
                                            ShapeOf<F>().row_bytes <= 160;

  static HWY_NOINLINE void AddWholeChunks(EvenRows rows, size_t inputs, Tokens x, float* sums,
                                          uintptr_t ahead) {
    constexpr ChunkShape kShape = ShapeOf<F>();
    HWY_ALIGN float words[(kShape.row_bytes / sizeof(float) + 1) * kMaxLanes], own[kMaxLanes];
    hn::Store(hn::LoadU(DF(), sums), DF(), own);
    for (size_t left = inputs / kBlockK; left != 0; --left) {
      TransposeChunk(rows, kShape.row_bytes, kShape.lead_bytes, words, ahead);
      AddGroups(words, kChunkGroups, x.Int8BlockAt(0, 0), 1, own, ahead);
      rows.first += kShape.row_bytes;
      x.data += x.block_bytes;
      ahead += hn::Lanes(DF()) * kShape.row_bytes;
    }
    hn::StoreU(hn::Load(DF(), own), DF(), sums);
  }

  static HWY_NOINLINE void AddChunk(const float* words, size_t groups, const Int8Block* x,
                                    size_t rows, float* sums, uintptr_t ahead) {
    AddGroups(words, groups, x, rows, sums, ahead);
  }

  static HWY_INLINE void AddGroups(const float* HWY_RESTRICT words, size_t groups,
                                   const Int8Block* HWY_RESTRICT x, size_t rows,
                                   float* HWY_RESTRICT sums, uintptr_t ahead) {
    const DF d;
    const size_t lanes = hn::Lanes(d);
    if (kOneRow) rows = 1;
    const Chunk<F> chunk(words);
    HWY_ALIGN float blocks[kMaxRows * kMaxLanes];
    HWY_ALIGN float mins[kMaxRows * kMaxLanes];
    if constexpr (kHasSubBlocks<F>) {
      for (size_t row = 0; row < rows; ++row) hn::Store(hn::Zero(d), d, blocks + row * lanes);
      if constexpr (F::kHasMin) SumMins(chunk, x, rows, mins);
    }
    const auto add = [&](size_t group) SLUICE_LAMBDA {
      PrefetchForGroup(group, ahead);
      const Group<F> weights(chunk, group);
      weights.Decode([&](auto... codes) SLUICE_LAMBDA {
        AddRows(x + group, rows, kHasSubBlocks<F> ? blocks : sums,
                kHasSubBlocks<F> ? lanes : kBlockN, weights.template ScaleFor<Dots>(0),
                weights.template ScaleFor<Dots>(kRuns - 1),
                kHasSubBlocks<F> ? hn::Zero(d) : Min(chunk, group, 0), Operand(codes)...);
      });
    };
    ForEachGroup<F>(groups, add, AllGroups());
    if constexpr (kHasSubBlocks<F>) {
      const VF factor = Dots::BlockFactor(chunk.BlockScale());
      for (size_t row = 0; row < rows; ++row, sums += kBlockN) {
        const VF min = F::kHasMin ? hn::Load(d, mins + row * lanes) : hn::Zero(d);
        hn::StoreU(
            Dots::EndBlock(hn::LoadU(d, sums), hn::Load(d, blocks + row * lanes), factor, min), d,
            sums);
      }
    }
  }

  static HWY_INLINE VF Min(const Chunk<F>& chunk, size_t group, size_t part) {
    const Group<F> weights(chunk, group);
    if constexpr (!F::kHasMin || !Dots::kHasZeroPoint) return weights.Min(part);
    return Dots::AdjustedMin(chunk.BlockScale(), weights.Scale(part), weights.Min(part),
                             Plan::kZeroPoint);
  }

  // This comes first, so that the work on the groups hides the latency of its chains.
  static HWY_INLINE void SumMins(const Chunk<F>& chunk, const Int8Block* x, size_t rows,
                                 float* to) {
    SumMins(x, rows, to, Min(chunk, kIndex, 0)..., Min(chunk, kIndex, kRuns - 1)...);
  }

  static HWY_INLINE void SumMins(const Int8Block* x, size_t rows, float* to,
                                 Accumulator<kIndex>... first, Accumulator<kIndex>... last) {
    for (size_t row = 0; row < rows; ++row, x += kChunkGroups) {
      VF sum = hn::Zero(DF());
      ((sum = Dots::AddMin(sum, first, x, kIndex * kRuns),
        sum = kRuns == 1 ? sum : Dots::AddMin(sum, last, x, kIndex * kRuns + 1)),
       ...);
      hn::Store(Pinned(sum), DF(), to + row * hn::Lanes(DF()));
    }
  }

  // Without unrolling, every group takes as many lines, which may overlap.
  static HWY_INLINE void PrefetchForGroup(size_t group, uintptr_t ahead) {
    const size_t done = PrefetchedByTransposing(ShapeOf<F>());
    const size_t lines = DivCeil(ShapeOf<F>().row_bytes * hn::Lanes(DF()) - done, kCacheLine);
    const size_t first = group * lines / kChunkGroups;
    const size_t count =
        kHasGrid<F> ? DivCeil(lines, kChunkGroups) : (group + 1) * lines / kChunkGroups - first;
    PrefetchStream(ahead + done + first * kCacheLine, count);
  }

  // Each row's `totals` are `pitch` after the last's.
  static HWY_INLINE void AddRows(const Int8Block* x, size_t rows, float* totals, size_t pitch,
                                 VF first_scale, VF last_scale, VF min, Quad<kIndex>... quad) {
    const DF d;
    size_t row = 0;
    do {
      VF product = Dots::EndRun(hn::Zero(d), Sum<0>(*x, quad...), first_scale, min, *x, 0);
      if constexpr (kRuns == 2) {
        product = Dots::EndRun(product, Sum<1>(*x, quad...), last_scale, min, *x, 1);
      }
      const VF total = hn::LoadU(d, totals);
      hn::StoreU(Pinned(Dots::EndGroup(total, product, *x)), d, totals);
      x += kChunkGroups;
      totals += pitch;
    } while (++row < rows);
  }

  // A dot product instruction has a long latency, so a run of 32 takes two chains of them.
  template <size_t kPart>
  static HWY_INLINE VBits Sum(const Int8Block& x, Quad<kIndex>... quad) {
    constexpr bool kSplit = kRuns == 1 && Dots::kMethod == DotMethod::kInstruction;
    VBits sum = Dots::Start(x, kPart, Plan::kZeroPoint), other = hn::Zero(DBits());
    const auto add = [&](size_t index, Words codes) SLUICE_LAMBDA {
      VBits& chain = kSplit && index % 2 != 0 ? other : sum;
      if (index * kRuns / kGroupQuads != kPart) return;
      chain = Dots::Add(chain, codes, Broadcast(x.values + 4 * index));
    };
    (add(kIndex, quad), ...);
    return kSplit ? hn::Add(sum, other) : sum;
  }

  static HWY_INLINE Words Operand(Words codes) {
    // This undoes the flip in Q8_0's Quad, and compilers drop both.
    if constexpr (Plan::kSubtract == 128) return hn::Xor(codes, Splat(0x80808080));
    return BytesLess(codes, Plan::kSubtract);
  }
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_GEMV_INL_H_
