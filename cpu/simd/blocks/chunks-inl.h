// Reads block weights a chunk at a time. A chunk is one K block of one panel, in the layout of
// panel-inl.h. Borrowed weights are packed into L1 as they are read, so packed and borrowed weights
// share their kernels, and give the same bits.

#if defined(SLUICE_CPU_SIMD_BLOCKS_CHUNKS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BLOCKS_CHUNKS_INL_H_
#undef SLUICE_CPU_SIMD_BLOCKS_CHUNKS_INL_H_
#else
#define SLUICE_CPU_SIMD_BLOCKS_CHUNKS_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "cpu/contracts/matmul.h"
#include "cpu/simd/blocks/panel-inl.h"

#undef SLUICE_INLINE_LAMBDA
#if HWY_COMPILER_GCC
#define SLUICE_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))
#else
#define SLUICE_INLINE_LAMBDA HWY_ATTR
#endif

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

template <class F>
struct ChunkReader {
  // The chunk that starts at `output` and `input`. If it is borrowed, it is valid until the next
  // Get.
  static HWY_INLINE const std::byte* Get(const MatmulArgs& args, size_t output, size_t input,
                                         size_t block_k, Prefetcher<F>& ahead) {
    const std::byte* first = args.weights + Offset(args, output, input);
    if (args.packed) return first;
    const Matrix rows{const_cast<std::byte*>(first), HWY_MIN(PanelWidth(), args.outputs - output),
                      block_k, args.stride, F::kDtype};
    BlockPanel<F>::PackAndPrefetch(rows, args.buffers->packed, ahead);
    return args.buffers->packed;
  }

  // A prefetcher for the next K block of the same panel; after the last, for that panel's first K
  // block in the next call. For kernels that take one K block of every panel in turn.
  static HWY_INLINE Prefetcher<F> PrefetchNextK(const MatmulArgs& args, size_t output,
                                                size_t input) {
    if (input + kBlockK >= args.inputs) return PrefetcherAt(args, args.next_weights, output, 0);
    return PrefetcherAt(args, args.weights, output, input + kBlockK);
  }

  // For kernels that take all K blocks of `panels` panels before they go on.
  //
  //   packed     prefetches the next chunk, or after the last one, the first of the next panels
  //   borrowed   during K block k of n, prefetches the kth of n slices of the next panel's rows, in
  //              address order, which is how memory is fastest
  static HWY_INLINE Prefetcher<F> PrefetchNextPanel(const MatmulArgs& args, size_t output,
                                                    size_t input, size_t panels = 1) {
    if (args.packed && input + kBlockK < args.inputs) return PrefetchNextK(args, output, input);
    const size_t span = panels * PanelWidth();
    Prefetcher<F> ahead = output + span < args.outputs
                              ? PrefetcherAt(args, args.weights, output + span, 0)
                              : PrefetcherAt(args, args.next_weights, output % span, 0);
    if (!args.packed) {
      ahead.stride = args.stride / DivCeil(args.inputs, kBlockK);
      ahead.address += input / kBlockK * PanelWidth() * ahead.stride;
    }
    return ahead;
  }

 private:
  static HWY_INLINE Prefetcher<F> PrefetcherAt(const MatmulArgs& args, const std::byte* weights,
                                               size_t output, size_t input) {
    return {Address(weights) + Offset(args, output, input),
            args.packed ? Prefetcher<F>::kPieceBytes : args.stride,
            weights != nullptr ? PanelWidth() : 0};
  }

  static HWY_INLINE size_t Offset(const MatmulArgs& args, size_t output, size_t input) {
    const size_t bytes = input / kBlockK * Prefetcher<F>::kPieceBytes;
    return args.packed ? output / PanelWidth() * args.stride + bytes * PanelWidth()
                       : output * args.stride + bytes;
  }
};

// Decodes a chunk. `run` counts from the chunk's start, `quad` from the run's, and `vector` is 0 or
// 1, for the first or the second half of the panel's outputs.
template <class F>
struct PackedRuns {
  // Runs in a GGUF block. If there are several, the block is a whole chunk.
  static constexpr size_t kPerBlock = BlockPanel<F>::kValues / F::kRun;

  // Calls visit(run) for each of `runs`. A block's runs are unrolled, which turns the format's
  // shifts and offsets into constants.
  template <class Visit>
  static HWY_INLINE void ForEach(size_t runs, const Visit& visit) {
    if constexpr (kPerBlock > 1) {
      HWY_UNROLL(16)
      for (size_t run = 0; run < kPerBlock; ++run) visit(run);
    } else {
      HWY_UNROLL(1)
      for (size_t run = 0; run < runs; ++run) visit(run);
    }
  }

  HWY_INLINE Words Quad(size_t vector, size_t run, size_t quad) const {
    return F::Quad(Block(vector, run), run % kPerBlock, quad);
  }
  HWY_INLINE VF Scale(size_t vector, size_t run) const {
    return F::Scale(Block(vector, run), run % kPerBlock);
  }
  HWY_INLINE VF Min(size_t vector, size_t run) const {
    return F::Min(Block(vector, run), run % kPerBlock);
  }
  // The min to use at fast precision, once kByteZeroPoint (see ForTarget) has been subtracted from
  // the codes. Full precision subtracts none from a format with a min, and uses Min.
  //   scale * code - min = scale * (code - kByteZeroPoint) - (min - scale * kByteZeroPoint)
  HWY_INLINE VF AdjustedMin(size_t vector, size_t run) const {
    if constexpr (F::kByteZeroPoint == 0) return Min(vector, run);
    return hn::NegMulAdd(Scale(vector, run), hn::Set(DF(), F::kByteZeroPoint), Min(vector, run));
  }
  HWY_INLINE BlockView Block(size_t vector, size_t run) const {
    return BlockPanel<F>::View(chunk, kPerBlock > 1 ? 0 : run, vector);
  }

  const std::byte* chunk;
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_CHUNKS_INL_H_
