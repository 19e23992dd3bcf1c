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
#include "cpu/simd/blocks/prefetcher-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// How far ahead kernels prefetch when they wait on memory. Half or twice this is about as good.
inline constexpr size_t kLeadBytes = size_t{16} << 10;

class ChunkReader {
 public:
  HWY_INLINE ChunkReader(const BlockLayout& layout, const MatmulArgs& args)
      : layout_(layout), args_(args), row_bytes_(layout.ChunkRowBytes()) {}

  // The groups of 32 inputs in the chunk that starts at `input`.
  HWY_INLINE size_t Groups(size_t input) const {
    return HWY_MIN(kBlockK, args_.inputs - input) / kInt8BlockValues;
  }

  // The chunk that starts at `output` and `input`. If it is borrowed, it is valid until the next
  // Get.
  HWY_INLINE const std::byte* Get(size_t output, size_t input, Prefetcher& ahead) const {
    const std::byte* first = args_.weights + Offset(output, input);
    if (args_.packed) return first;
    const Matrix rows{const_cast<std::byte*>(first), HWY_MIN(PanelWidth(), args_.outputs - output),
                      Groups(input) * kInt8BlockValues, args_.stride, layout_.dtype};
    PackPanel(layout_, rows, row_bytes_ * rows.cols / kBlockK, args_.buffers->packed, ahead);
    return args_.buffers->packed;
  }

  // For kernels that take one K block of all the outputs in turn: the next K block of `span`
  // outputs, or after the last, their first in the next call.
  HWY_INLINE Prefetcher PrefetchNextK(size_t output, size_t input, size_t span) const {
    if (input + kBlockK >= args_.inputs) return PrefetcherAt(args_.next_weights, output, 0, span);
    return PrefetcherAt(args_.weights, output, input + kBlockK, span);
  }

  // For kernels that take all K blocks of `span` outputs before they go on.
  //
  //   packed     the K block that is kLeadBytes further on, which may be in the next outputs
  //   borrowed   during K block k of n, the kth of n slices of the next outputs' rows, in address
  //              order, which is how memory is fastest
  HWY_INLINE Prefetcher PrefetchNextSpan(size_t output, size_t input, size_t span) const {
    const size_t inputs = RoundUp(args_.inputs, kBlockK);
    const size_t later = input + HWY_MIN(DivCeil(kLeadBytes, span * row_bytes_) * kBlockK, inputs);
    if (args_.packed && later < inputs) return PrefetcherAt(args_.weights, output, later, span);
    const bool last = output + span >= args_.outputs;
    const std::byte* weights = last ? args_.next_weights : args_.weights;
    if (weights == nullptr) return {};
    const size_t next = last ? 0 : output + span;
    if (args_.packed) return PrefetcherAt(weights, next, later - inputs, span);
    const size_t slice = span * row_bytes_;
    return {Address(weights) + next * args_.stride + input / kBlockK * slice, 1, slice, 0};
  }

 private:
  HWY_INLINE Prefetcher PrefetcherAt(const std::byte* weights, size_t output, size_t input,
                                     size_t span) const {
    if (weights == nullptr) return {};
    const uintptr_t first = Address(weights) + Offset(output, input);
    if (!args_.packed) return {first, span, row_bytes_, args_.stride};
    return {first, span / PanelWidth(), row_bytes_ * PanelWidth(), args_.stride};
  }

  HWY_INLINE size_t Offset(size_t output, size_t input) const {
    const size_t bytes = input / kBlockK * row_bytes_;
    return args_.packed ? output / PanelWidth() * args_.stride + bytes * PanelWidth()
                        : output * args_.stride + bytes;
  }

  const BlockLayout& layout_;
  const MatmulArgs& args_;
  size_t row_bytes_;  // of one output's K block
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_CHUNKS_INL_H_
