// Reads GGUF's rows where they lie, a chunk at a time. A chunk is one K block of one vector of
// outputs. Its 32-bit words are transposed into L1, with no regard to what they mean:
//
//   | word 0 of each output | word 1 of each output | ...
//
// One vector load then gives the same word of every output, and each lane decodes its own output's
// blocks. It gets the codes of four consecutive inputs at a time, a byte each. That is a "quad":
// one lane's operand of an int8 dot product.

#if defined(SLUICE_CPU_SIMD_BLOCKS_CHUNKS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BLOCKS_CHUNKS_INL_H_
#undef SLUICE_CPU_SIMD_BLOCKS_CHUNKS_INL_H_
#else
#define SLUICE_CPU_SIMD_BLOCKS_CHUNKS_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

#include "cpu/contracts/matmul.h"
#include "cpu/simd/prefetcher-inl.h"
#include "cpu/simd/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// A group is the 32 inputs of one Int8Block.
inline constexpr size_t kGroupQuads = kInt8BlockValues / 4;
inline constexpr size_t kChunkGroups = kBlockK / kInt8BlockValues;

// All that transposing needs to know of a format.
struct ChunkShape {
  size_t row_bytes;  // of one output's K block
  // The bytes of an f16 that comes before the block's words, or 0. It is given a word of its own,
  // so that the others are read whole.
  size_t lead_bytes;
};

// Memory must not idle while a chunk is transposed, so each step prefetches this many lines.
inline constexpr size_t kLinesPerStep = kTransposedRows * kTransposeStep * 4 / 2 / kCacheLine;

HWY_INLINE size_t PrefetchedByTransposing(ChunkShape shape) {
  return (shape.row_bytes - shape.lead_bytes) / 4 / kTransposeStep * kLinesPerStep * kCacheLine;
}

// Transposes that many bytes from `at` of each row, which are at least four words after the lead.
// It reads no other byte. Any part of a word at the end is in the low bits of the last line.
HWY_INLINE void TransposeChunk(const std::byte* const* rows, size_t at, size_t bytes,
                               size_t lead_bytes, float* HWY_RESTRICT to, uintptr_t ahead) {
  constexpr size_t kWord = sizeof(uint32_t);
  const size_t lanes = hn::Lanes(DF());
  const size_t words = (bytes - lead_bytes) / kWord, odd_bytes = (bytes - lead_bytes) % kWord;
  for (size_t lane = 0; lane < lanes; lane += kTransposedRows) {
    const std::byte* row[kTransposedRows];  // a copy, which the stores cannot change
    std::copy_n(rows + lane, kTransposedRows, row);
    float* lines = to + lane;
    if (lead_bytes != 0) {
      Transpose<AnyWords, 4>(row, at, [&](size_t i, VTranspose v) SLUICE_LAMBDA {
        if (i == 0) hn::StoreU(v, DTranspose(), lines);
      });
      lines += lanes;
    }
    const size_t first = at + lead_bytes;
    size_t word = 0;
    HWY_UNROLL(1)
    for (; word + kTransposeStep <= words; word += kTransposeStep) {
      for (size_t i = 0; i < kLinesPerStep; ++i, ahead += kCacheLine) Prefetch(ahead);
      Transpose<AnyWords, kTransposeStep>(row, first + word * kWord,
                                          StoreLines{lines + word * lanes, lanes});
    }
    HWY_UNROLL(1)
    for (; word < words; word += 4) {
      const size_t from = HWY_MIN(word, words - 4);
      Transpose<AnyWords, 4>(row, first + from * kWord, StoreLines{lines + from * lanes, lanes});
    }
    if (odd_bytes != 0) {
      Transpose<AnyWords, 4>(
          row, at + bytes - 4 * kWord, [&](size_t i, VTranspose v) SLUICE_LAMBDA {
            const hn::RebindToUnsigned<DTranspose> d;
            const auto low =
                hn::ShiftRightSame(hn::BitCast(d, v), static_cast<int>(32 - 8 * odd_bytes));
            if (i == 3)
              hn::StoreU(hn::BitCast(DTranspose(), low), DTranspose(), lines + words * lanes);
          });
    }
  }
}

// The chunks of the vector of outputs that starts at `output`.
class ChunkReader {
 public:
  HWY_INLINE ChunkReader(ChunkShape shape, const MatmulArgs& args, size_t output)
      : shape_(shape), args_(args), rows_(args, output) {}

  // The chunk that starts at `input`. It is valid until the next Get. Meanwhile it prefetches from
  // `ahead` on.
  HWY_NOINLINE const float* Get(size_t input, uintptr_t ahead) const {
    float* to = args_.buffers->transposed;
    const size_t bytes = GroupsFrom(args_, input) * shape_.row_bytes / kChunkGroups;
    TransposeChunk(rows_.row, input / kBlockK * shape_.row_bytes, bytes, shape_.lead_bytes, to,
                   ahead);
    return to;
  }

  // The groups in the chunk that starts at `input`.
  static HWY_INLINE size_t GroupsFrom(const MatmulArgs& args, size_t input) {
    return HWY_MIN(kBlockK, args.inputs - input) / kInt8BlockValues;
  }

 private:
  ChunkShape shape_;
  const MatmulArgs& args_;
  WeightRows<hn::MaxLanes(DF())> rows_;
};

// For kernels that take one K block of all their outputs in turn: the next K block of `span`
// outputs from `output` on, or after the last, their first in the next call.
HWY_INLINE Prefetcher PrefetchNextK(ChunkShape shape, const MatmulArgs& args, size_t output,
                                    size_t input, size_t span) {
  const bool last = input + kBlockK >= args.inputs;
  if (last && args.next_weights == nullptr) return {};
  const uintptr_t first = last ? Address(args.next_weights)
                               : Address(args.weights) + (input / kBlockK + 1) * shape.row_bytes;
  return {first + output * args.stride, span, shape.row_bytes, args.stride};
}

// For kernels that take all K blocks of `span` outputs before they go on. During K block k of n, it
// fetches the kth of n slices of the next rows. So memory is read in address order, at its fastest.
HWY_INLINE Prefetcher PrefetchNextRows(ChunkShape shape, const MatmulArgs& args, size_t output,
                                       size_t input, size_t span) {
  const size_t slice = span * shape.row_bytes;
  return {NextRows(args, output, span) + input / kBlockK * slice, 1,
          slice * ChunkReader::GroupsFrom(args, input) / kChunkGroups, 0};
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_CHUNKS_INL_H_
