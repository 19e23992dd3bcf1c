// Block weights at fast precision, for one row. They are decoded in registers as they stream from
// memory, with no copy in L1.

#if defined(SLUICE_CPU_SIMD_BLOCKS_ONE_ROW_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BLOCKS_ONE_ROW_INL_H_
#undef SLUICE_CPU_SIMD_BLOCKS_ONE_ROW_INL_H_
#else
#define SLUICE_CPU_SIMD_BLOCKS_ONE_ROW_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <utility>

#include "cpu/contracts/matmul.h"
#include "cpu/simd/blocks/chunks-inl.h"
#include "cpu/simd/blocks/dot-inl.h"
#include "cpu/simd/blocks/formats-inl.h"
#include "cpu/simd/blocks/unpacked-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// sums += token * weights, for that many groups of one chunk. Meanwhile it prefetches as many bytes
// as it reads, from `ahead` on.
using ChunkKernel = void(const std::byte* chunk, size_t groups, const Int8Block* x, float* sums,
                         uintptr_t ahead);

template <class F, class Instruction>
class DecodingDot {
 public:
  static HWY_NOINLINE void AddChunk(const std::byte* chunk, size_t groups, const Int8Block* x,
                                    float* sums, uintptr_t ahead) {
    const DF d;
    const size_t group_bytes = BytesOf(F::kDtype, kBlockK) * PanelWidth() / kChunkGroups;
    VF first = hn::LoadU(d, sums);
    VF second = hn::LoadU(d, sums + hn::Lanes(d));
    HWY_UNROLL(1)
    for (size_t group = 0; group < groups; ++group, ahead += group_bytes) {
      for (size_t line = 0; line < group_bytes; line += kCacheLine) PrefetchToL2(ahead + line);
      first = AddGroup(first, {chunk, group % kChunkGroups, 0}, x[group]);
      second = AddGroup(second, {chunk, group % kChunkGroups, 1}, x[group]);
    }
    hn::StoreU(first, d, sums);
    hn::StoreU(second, d, sums + hn::Lanes(d));
  }

 private:
  using Plan = DotPlan<F, Instruction, false>;
  using Dots = typename Plan::Dots;
  using Quads = std::make_index_sequence<F::kRun / 4>;

  static HWY_INLINE VF AddGroup(VF total, PackedGroup<F> weights, const Int8Block& x) {
    VF product = AddRun<0>(hn::Zero(DF()), weights, x, Quads());
    if constexpr (Dots::kRunsPerGroup == 2) product = AddRun<1>(product, weights, x, Quads());
    return Dots::EndGroup(total, product, x);
  }

  template <size_t kPart, size_t... kQuad>
  static HWY_INLINE VF AddRun(VF product, PackedGroup<F> weights, const Int8Block& x,
                              std::index_sequence<kQuad...> /*quads*/) {
    constexpr size_t kFirst = kPart * sizeof...(kQuad);
    VBits sum = Dots::Start(x, kPart, Plan::kZeroPoint);
    ((sum = Dots::Add(sum, Operand(weights.Quad(kFirst + kQuad)),
                      Broadcast(x.values + 4 * (kFirst + kQuad)))),
     ...);
    const VF scale = weights.Scale(kPart);
    VF min = hn::Zero(DF());
    if constexpr (F::kHasMin) min = Dots::AdjustedMin(scale, weights.Min(kPart), Plan::kZeroPoint);
    return Dots::EndRun(product, sum, scale, min, x, kPart);
  }

  static HWY_INLINE Words Operand(Words codes) {
    static_assert(Plan::kSubtract == 0 || Plan::kSubtract == 128);
    // This undoes the flip in Q8_0's Quad, and compilers drop both.
    return Plan::kSubtract == 0 ? codes : hn::Xor(codes, Splat(0x80808080));
  }
};

// Takes the panels one after the other, so the weights are one stream, which goes on into the next
// call's. The hardware cannot follow it alone, as a block's fields are not read in address order.
HWY_MAYBE_UNUSED static HWY_NOINLINE void MultiplyOneRow(const BlockLayout& layout,
                                                         ChunkKernel* add, const MatmulArgs& args) {
  const ChunkReader chunks(layout, args);
  const size_t chunk_bytes = layout.ChunkRowBytes() * PanelWidth();
  const size_t panel_bytes = args.packed ? args.stride : args.stride * PanelWidth();
  const size_t bytes = DivCeil(args.outputs, PanelWidth()) * panel_bytes;
  // Each borrowed chunk has a piece of every row, so those must be fetched a whole panel ahead.
  const size_t lead = args.packed ? HWY_MIN(kLeadBytes, bytes) : panel_bytes;
  const uintptr_t own = Address(args.weights);
  const uintptr_t next = args.next_weights != nullptr ? Address(args.next_weights) : own;
  for (size_t output = 0; output < args.outputs; output += PanelWidth()) {
    size_t at = output / PanelWidth() * panel_bytes + lead;
    for (size_t input = 0; input < args.inputs; input += kBlockK, at += chunk_bytes) {
      const uintptr_t ahead = at < bytes ? own + at : next + (at - bytes);
      Prefetcher while_packing(ahead, 1, chunk_bytes, 0);
      add(chunks.Get(output, input, while_packing), chunks.Groups(input),
          args.tokens.Int8BlockAt(0, input), args.sums + output, ahead);
    }
  }
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_ONE_ROW_INL_H_
