// Block weights in registers. A thread loads a strip of its row, from the panels of panels.cuh or
// from rows as GGUF has them. It decodes the strip with the format's description, in which every
// offset and shift is then a constant.
#ifndef SLUICE_CUDA_KERNELS_STRIP_CUH_
#define SLUICE_CUDA_KERNELS_STRIP_CUH_

#include <type_traits>

#include "cuda/kernels/access.cuh"
#include "cuda/kernels/formats.cuh"
#include "cuda/kernels/kernels.h"
#include "cuda/kernels/ptx.cuh"

namespace sluice::cuda {

// A run of weights, as in backend/blocks/decoding.h.
template <class F>
struct Run : RunScale<F> {
  static constexpr unsigned kQuads = F::kRun / 4;
  uint32_t quads[kQuads];
};

template <class F>
class Strip {
 public:
  static constexpr unsigned kRuns = kStripInputs / F::kRun;

  // A row of weights, with what the usual load needs worked out once.
  struct Row {
    SLUICE_DEVICE Row(const Layer& its_layer, size_t its_index)
        : layer(its_layer),
          index(its_index),
          first_piece(Start(layer, index, 0, sizeof(Piece))),
          interleaved_strips(layer.in_panels ? layer.matrix.cols / kStripInputs : 0) {
      ptx::Pin(first_piece);
    }

    const Layer& layer;
    size_t index;
    const std::byte* first_piece;
    unsigned interleaved_strips;
  };

  // Strip `index` of that row. Past the row's end, the weights are finite.
  SLUICE_DEVICE Strip(const Row& row, unsigned index) {
    if (index < row.interleaved_strips) {
      LoadInterleaved(row.first_piece + size_t{index} * (kBytes * kPanelRows),
                      row.index % kPanelRows);
    } else {
      // Hoisted out of the caller's loop, this path's arithmetic would take registers from it.
      size_t pinned = row.index;
      ptx::Pin(pinned);
      LoadContiguous(row.layer, pinned, index);
    }
  }

  // Asks L2 for that strip of a whole panel, if `row` is the panel's first.
  static SLUICE_DEVICE void Prefetch(const Row& row, unsigned index) {
    if (row.index % kPanelRows != 0 || index >= row.interleaved_strips) return;
    ptx::PrefetchToL2(row.first_piece + size_t{index} * (kBytes * kPanelRows), kBytes * kPanelRows);
  }

  // Run `index` of the strip, which must be a constant once loops are unrolled.
  SLUICE_DEVICE Run<F> Decode(const SharedGrid<F>& grid, unsigned index) const {
    const Block block{grid, words_, index / kRunsPerBlock * kBlockBytes};
    const unsigned within = index % kRunsPerBlock;
    Run<F> run{{formats::ScaleOf(block, within), 0}, {}};
    if constexpr (F::kHasMin) run.min = F::Min(block, within);
#pragma unroll
    for (unsigned i = 0; i < Run<F>::kQuads; ++i) run.quads[i] = F::Quad(block, within, i);
    return run;
  }

 private:
  static constexpr unsigned kBlockValues = sluice::BlockOf(F::kDtype).values;
  static constexpr unsigned kBlockBytes = sluice::BlockOf(F::kDtype).bytes;
  static constexpr unsigned kRunsPerBlock = kBlockValues / F::kRun;
  static constexpr unsigned kBlocks = kStripInputs / kBlockValues;
  static constexpr unsigned kBytes = kBlocks * kBlockBytes;
  static constexpr unsigned kPieces = kBytes / sizeof(Piece);
  // What a GGUF row is aligned to.
  using Unit = std::conditional_t<AlignmentOf(F::kDtype) == 2, uint16_t, uint8_t>;
  // Room for a strip that starts anywhere in a piece.
  static constexpr unsigned kWords =
      DivCeil(kBytes + sizeof(Piece) - sizeof(Unit), sizeof(Piece)) * 4;

  struct Block {
    using Format = F;

    template <class T>
    SLUICE_DEVICE uint32_t Unsigned(size_t offset, T /*element*/) const {
      const size_t at = start + offset;
      if (at % 4 + sizeof(T) <= 4) return static_cast<T>(words[at / 4] >> at % 4 * 8);
      return __funnelshift_r(words[at / 4], words[at / 4 + 1], at % 4 * 8);
    }
    SLUICE_DEVICE float Half(size_t offset) const {
      const size_t at = start + offset;
      return F16::Unpack(words[at / 4], at / 2 % 2);
    }

    const SharedGrid<F>& grid;
    const uint32_t* words;
    unsigned start;
  };

  // The strip's first byte. In a panel, `pitch` is the distance from one row's to the next's.
  static SLUICE_DEVICE const std::byte* Start(const Layer& layer, size_t row, size_t index,
                                              size_t pitch) {
    const Matrix& m = layer.matrix;
    if (!layer.in_panels) return m.data + row * m.stride + index * kBytes;
    const size_t own = row % kPanelRows;
    return m.data + (row - own) * m.stride + index * kBytes * kPanelRows + own * pitch;
  }

  SLUICE_DEVICE void Set(unsigned piece, const Piece& loaded) {
#pragma unroll
    for (unsigned i = 0; i < 4; ++i) words_[4 * piece + i] = loaded.words[i];
  }

  SLUICE_DEVICE void LoadInterleaved(const std::byte* start, unsigned own) {
    constexpr unsigned kPitch = kPanelRows * sizeof(Piece);
#pragma unroll
    for (unsigned i = 0; i < kPieces; ++i) Set(i, ptx::LoadOnce(start + i * kPitch));
    LoadNarrowPiece<uint64_t>(start, own);
    LoadNarrowPiece<uint32_t>(start, own);
    LoadNarrowPiece<uint16_t>(start, own);
  }

  // The piece of that size at the strip's end, if it has one.
  template <class T>
  SLUICE_DEVICE void LoadNarrowPiece(const std::byte* start, unsigned own) {
    if constexpr ((kBytes & sizeof(T)) != 0) {
      constexpr unsigned kAt = kBytes - kBytes % (2 * sizeof(T));
      const std::byte* from = start + kAt * kPanelRows - own * (sizeof(Piece) - sizeof(T));
      const T piece = *reinterpret_cast<const T*>(from);
      words_[kAt / 4] = static_cast<uint32_t>(piece);
      if constexpr (sizeof(T) == 8) words_[kAt / 4 + 1] = static_cast<uint32_t>(piece >> 32);
    }
  }

  SLUICE_DEVICE void LoadContiguous(const Layer& layer, size_t row, size_t index) {
    const Matrix& m = layer.matrix;
    const unsigned blocks = Least(m.cols - index * kStripInputs, kStripInputs) / kBlockValues;
    const unsigned bytes = kBlocks == 1 ? kBytes : blocks * kBlockBytes;
    const std::byte* start = Start(layer, row, index, bytes);

    // Whether the aligned pieces that hold those bytes are all within the matrix.
    const unsigned skew = reinterpret_cast<uintptr_t>(start) % sizeof(Piece);
    const size_t at = start - m.data;
    const size_t size = (m.rows - 1) * m.stride + m.cols / kBlockValues * kBlockBytes;
    const size_t end = at - skew + (skew + bytes + 15) / 16 * 16;
    if (layer.in_panels || (at >= skew && end <= size)) {
      LoadSkewed(start - skew, skew, bytes);
    } else {
      LoadUnits(reinterpret_cast<const Unit*>(start), bytes / sizeof(Unit));
    }

    // Whatever was loaded past the row's end could be a scale of NaN. The inputs there are zeros,
    // so it is enough to clear those blocks' scales, which are in their first four bytes.
#pragma unroll
    for (unsigned i = 1; i < kBlocks; ++i) {
      const unsigned word = i * kBlockBytes / 4;
      const unsigned shift = i * kBlockBytes % 4 * 8;
      const uint64_t scales = i < blocks ? 0 : uint64_t{0xFFFFFFFF} << shift;
      words_[word] &= ~static_cast<uint32_t>(scales);
      words_[word + 1] &= ~static_cast<uint32_t>(scales >> 32);
    }
  }

  // Reads the aligned pieces around the strip, and shifts them down by 8, 4 and then up to 3 bytes
  // as needed, since registers cannot be indexed.
  SLUICE_DEVICE void LoadSkewed(const std::byte* aligned, unsigned skew, unsigned bytes) {
#pragma unroll
    for (unsigned i = 0; i < kWords / 4; ++i) {
      Set(i,
          i * sizeof(Piece) < skew + bytes ? reinterpret_cast<const Piece*>(aligned)[i] : Piece{});
    }
    if (skew == 0) return;
#pragma unroll
    for (unsigned i = 0; i + 2 < kWords; ++i) words_[i] = skew & 8 ? words_[i + 2] : words_[i];
#pragma unroll
    for (unsigned i = 0; i + 1 < kWords; ++i) words_[i] = skew & 4 ? words_[i + 1] : words_[i];
#pragma unroll
    for (unsigned i = 0; i + 1 < kWords; ++i) {
      words_[i] = __funnelshift_r(words_[i], words_[i + 1], skew % 4 * 8);
    }
  }

  // For the two ends of a matrix. Pieces enter at the top and move down, in a short, slow loop.
  SLUICE_DEVICE void LoadUnits(const Unit* from, unsigned count) {
    constexpr unsigned kPerWord = 4 / sizeof(Unit);
#pragma unroll
    for (uint32_t& word : words_) word = 0;
#pragma unroll 1
    for (unsigned first = 0; first < kPerWord * kWords; first += 4 * kPerWord) {
      Piece piece{};
#pragma unroll
      for (unsigned i = 0; i < 4 * kPerWord; ++i) {
        const uint32_t unit = first + i < count ? from[first + i] : 0;
        piece.words[i / kPerWord] |= unit << (i % kPerWord * 8 * sizeof(Unit));
      }
#pragma unroll
      for (unsigned i = 0; i + 4 < kWords; ++i) words_[i] = words_[i + 4];
      Set(kWords / 4 - 1, piece);
    }
  }

  uint32_t words_[kWords];
};

}  // namespace sluice::cuda

#endif  // SLUICE_CUDA_KERNELS_STRIP_CUH_
