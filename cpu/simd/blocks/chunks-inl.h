// Reads GGUF's rows where they lie, a chunk at a time. A chunk is one K block of one vector of
// outputs. Its 32-bit words are transposed into L1, with no regard to what they mean:
//
//   | word 0 of each output | word 1 of each output | ...
//
// One vector load then gives the same word of every output, and each lane decodes its own output's
// blocks. It gets the codes of four consecutive inputs at a time, a byte each. That is a "quad":
// one lane's operand of an int8 dot product.
//
// Weights in Layout::kWords are those chunks already, one after the other.

#if defined(SLUICE_CPU_SIMD_BLOCKS_CHUNKS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BLOCKS_CHUNKS_INL_H_
#undef SLUICE_CPU_SIMD_BLOCKS_CHUNKS_INL_H_
#else
#define SLUICE_CPU_SIMD_BLOCKS_CHUNKS_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>
#include <iterator>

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
  // TransposeChunk for a whole chunk, in which all offsets are constants.
  void (*transpose)(EvenRows rows, float* to, uintptr_t ahead);
};

// Memory must not idle while a chunk is transposed, so each step prefetches this many lines.
inline constexpr size_t kLinesPerStep = kTransposedRows * kTransposeStep * 4 / 2 / kCacheLine;

HWY_INLINE size_t PrefetchedByTransposing(const ChunkShape& shape) {
  return (shape.row_bytes - shape.lead_bytes) / 4 / kTransposeStep * kLinesPerStep * kCacheLine;
}

// Transposes that many bytes of each row, which are at least four words after the lead. It reads no
// other byte. Any part of a word at the end is in the low bits of the last line.
template <class Rows>
HWY_INLINE void TransposeChunk(Rows rows, size_t bytes, size_t lead_bytes, float* HWY_RESTRICT to,
                               uintptr_t ahead) {
  constexpr size_t kWord = sizeof(uint32_t);
  const size_t lanes = hn::Lanes(DF());
  const size_t words = (bytes - lead_bytes) / kWord, odd_bytes = (bytes - lead_bytes) % kWord;
  for (size_t lane = 0; lane < lanes; lane += kTransposedRows) {
    const Rows row = rows + lane;
    float* lines = to + lane;
    if (lead_bytes != 0) {
      Transpose<AnyWords, 4>(row, 0, [&](size_t i, VTranspose v) SLUICE_LAMBDA {
        if (i == 0) hn::StoreU(v, DTranspose(), lines);
      });
      lines += lanes;
    }
    size_t word = 0;
    HWY_UNROLL(17)
    for (; word + kTransposeStep <= words; word += kTransposeStep) {
      PrefetchStream(ahead, kLinesPerStep);
      ahead += kLinesPerStep * kCacheLine;
      Transpose<AnyWords, kTransposeStep>(
          row, lead_bytes + word * kWord, [&](size_t i, VTranspose v) SLUICE_LAMBDA {
            hn::StoreU(i == 0 ? Pinned(v) : v, DTranspose(), lines + (word + i) * lanes);
          });
    }
    for (; word < words; word += 4) {
      const size_t from = HWY_MIN(word, words - 4);
      Transpose<AnyWords, 4>(row, lead_bytes + from * kWord,
                             StoreLines{lines + from * lanes, lanes});
    }
    if (odd_bytes != 0) {
      Transpose<AnyWords, 4>(row, bytes - 4 * kWord, [&](size_t i, VTranspose v) SLUICE_LAMBDA {
        const hn::RebindToUnsigned<DTranspose> d;
        const auto low =
            hn::ShiftRightSame(hn::BitCast(d, v), static_cast<int>(32 - 8 * odd_bytes));
        if (i == 3) hn::StoreU(hn::BitCast(DTranspose(), low), DTranspose(), lines + words * lanes);
      });
    }
  }
}

template <size_t kBytes, size_t kLeadBytes>
HWY_NOINLINE void TransposeWholeChunk(EvenRows rows, float* HWY_RESTRICT to, uintptr_t ahead) {
  TransposeChunk(rows, kBytes, kLeadBytes, to, ahead);
}

// For any number of bytes, and `count` rows. Lanes past those repeat the last.
HWY_MAYBE_UNUSED static HWY_NOINLINE void TransposePart(EvenRows rows, size_t count, size_t bytes,
                                                        size_t lead_bytes, float* to) {
  const std::byte* row[hn::MaxLanes(DF())];
  for (size_t i = 0; i < std::size(row); ++i) row[i] = rows[HWY_MIN(i, count - 1)];
  TransposeChunk(row, bytes, lead_bytes, to, Address(to));
}

// Layout::kWords, for a format whose chunks are whole words.
template <sluice_dtype kDtype>
struct WordPanels {
  static void Pack(const PanelSource& from, std::byte* panel) {
    const size_t lanes = hn::Lanes(DF()), bytes = BytesOf(kDtype, from.inputs);
    for (size_t output = 0; output < from.outputs; output += lanes) {
      TransposePart(EvenRows{from.data, from.output_bytes} + output, from.outputs - output, bytes,
                    0, reinterpret_cast<float*>(panel + output * RoundUp(bytes, 4)));
    }
  }

  static void Unpack(const std::byte* panel, const PanelSource& to) {
    const size_t lanes = hn::Lanes(DF()), bytes = BytesOf(kDtype, to.inputs);
    for (size_t output = 0; output < to.outputs; ++output) {
      const size_t lane = output % lanes;
      const std::byte* words = panel + (output - lane) * RoundUp(bytes, 4) + 4 * lane;
      std::byte* row = to.data + output * to.output_bytes;
      size_t at = 0;
      for (; at + 4 <= bytes; at += 4) std::memcpy(row + at, words + at * lanes, 4);
      if (at < bytes) std::memcpy(row + at, words + at * lanes, bytes - at);
    }
  }
};

// The chunks of the vector of outputs that starts at `output`. Past the last, it repeats that one.
class ChunkReader {
 public:
  HWY_INLINE ChunkReader(const ChunkShape& shape, const MatmulArgs& args, size_t output)
      : shape_(shape), args_(args) {
    if (output >= args.outputs) output = (args.outputs - 1) / hn::Lanes(DF()) * hn::Lanes(DF());
    first_ = args.weights + output * args.stride;
    count_ = args.outputs - output;
  }

  // The chunk that starts at `input`. It is valid until the next Get. Meanwhile it prefetches
  // PrefetchedByTransposing bytes from `ahead` on.
  HWY_INLINE const float* Get(size_t input, uintptr_t ahead) const {
    const size_t at = input / kBlockK * shape_.row_bytes;
    const EvenRows rows{first_ + at, args_.stride};
    float* to = args_.buffers->transposed;
    if (input < InputsInWholeChunks()) {
      shape_.transpose(rows, to, ahead);
      return to;
    }
    PrefetchStream(ahead, PrefetchedByTransposing(shape_) / kCacheLine);
    if (args_.layout == Layout::kWords)
      return reinterpret_cast<const float*>(first_ + at * hn::Lanes(DF()));
    TransposePart(rows, count_, GroupsFrom(args_, input) * shape_.row_bytes / kChunkGroups,
                  shape_.lead_bytes, to);
    return to;
  }

  // The first inputs, for which Get is TransposeChunk on whole rows.
  HWY_INLINE size_t InputsInWholeChunks() const {
    const bool whole = args_.layout != Layout::kWords && count_ >= hn::Lanes(DF());
    return whole ? args_.inputs - args_.inputs % kBlockK : 0;
  }

  // The groups in the chunk that starts at `input`.
  static HWY_INLINE size_t GroupsFrom(const MatmulArgs& args, size_t input) {
    return HWY_MIN(kBlockK, args.inputs - input) / kInt8BlockValues;
  }

 private:
  const ChunkShape& shape_;
  const MatmulArgs& args_;
  const std::byte* first_;
  size_t count_;
};

// For kernels that take one K block of all their outputs in turn: the next K block of `span`
// outputs from `output` on, or after the last, their first in the next call.
HWY_INLINE Prefetcher PrefetchNextK(const ChunkShape& shape, const MatmulArgs& args, size_t output,
                                    size_t input, size_t span) {
  const bool last = input + kBlockK >= args.inputs;
  if (last && args.next_weights == nullptr) return {};
  const size_t together = args.layout == Layout::kWords ? hn::Lanes(DF()) : 1;
  const size_t bytes = together * shape.row_bytes;
  const uintptr_t first =
      last ? Address(args.next_weights) : Address(args.weights) + (input / kBlockK + 1) * bytes;
  return {first + output * args.stride, span / together, bytes, together * args.stride};
}

// For kernels that take all K blocks of `span` outputs before they go on. During K block k of n, it
// fetches the kth of n slices of the next rows. So memory is read in address order, at its fastest.
HWY_INLINE Prefetcher PrefetchNextRows(const ChunkShape& shape, const MatmulArgs& args,
                                       size_t output, size_t input, size_t span) {
  const size_t slice = span * shape.row_bytes;
  return {NextRows(args, output, span) + input / kBlockK * slice, 1,
          slice * ChunkReader::GroupsFrom(args, input) / kChunkGroups, 0};
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_CHUNKS_INL_H_
