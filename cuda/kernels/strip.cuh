// Block weights in registers. A thread takes a strip: 256 consecutive weights of one row, which is
// one block of a K format or eight of the others. It decodes them with the format's description in
// backend/blocks/, in which every offset and shift is then a constant.
//
// Packing does not depend on the format. It cuts each strip into 16-byte pieces, and interleaves
// those of a panel's 16 rows, so that the threads of half a warp read one stretch of memory:
//
//   panel   | strip 0 | strip 1 | ... | the rest of row 0 | ... | the rest of row 15 |
//   strip   | piece 0 of rows 0..15 | piece 1 of rows 0..15 | ... | tail of rows 0..15 |
//
// A tail is what is left of a strip after its whole pieces, and the rest is what is left of a row
// after its whole strips. So a panel is exactly as large as its rows were.
#ifndef SLUICE_CUDA_KERNELS_STRIP_CUH_
#define SLUICE_CUDA_KERNELS_STRIP_CUH_

#include "backend/scalar_blocks.h"
#include "cuda/kernels/access.cuh"
#include "cuda/kernels/kernels.h"
#include "cuda/kernels/ptx.cuh"

namespace sluice::cuda {

// Where byte `at` of row `row` is, from the start of the first panel.
SLUICE_DEVICE size_t PackedOffset(size_t row, size_t at, size_t row_bytes, unsigned strip_bytes) {
  const size_t panel = (row - row % kPanelRows) * row_bytes;
  const unsigned own = row % kPanelRows;
  const size_t strip = at - at % strip_bytes;
  const auto within = static_cast<unsigned>(at - strip);
  if (strip + strip_bytes > row_bytes) {
    return panel + strip * kPanelRows + own * (row_bytes - strip) + within;
  }
  const unsigned piece = within - within % sizeof(Piece);
  const unsigned piece_bytes =
      piece + sizeof(Piece) <= strip_bytes ? sizeof(Piece) : strip_bytes - piece;
  return panel + (strip + piece) * kPanelRows + own * piece_bytes + (within - piece);
}

template <class F>
class Strip {
 public:
  static constexpr unsigned kRuns = kStripInputs / F::kRun;
  static constexpr unsigned kQuads = F::kRun / 4;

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

  // Strip `index` of that row. Past the row's end, the weights are zeros.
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

  // As in backend/blocks/decoding.h, with runs numbered from the strip's start.
  SLUICE_DEVICE uint32_t Quad(unsigned run, unsigned quad) const {
    return F::Quad(BlockOf(run), run % kRunsPerBlock, quad);
  }
  SLUICE_DEVICE float Scale(unsigned run) const {
    return F::Scale(BlockOf(run), run % kRunsPerBlock);
  }
  SLUICE_DEVICE float Min(unsigned run) const { return F::Min(BlockOf(run), run % kRunsPerBlock); }

  // Weight `i` of the strip, to the bit as GGUF defines it. The compiler shares the rest of this
  // work among a run's weights.
  SLUICE_DEVICE float operator[](unsigned i) const {
    const unsigned run = i / F::kRun;
    // Set into the low byte of the float 2^23, a code needs no conversion instruction.
    const uint32_t biased = __byte_perm(Quad(run, i / 4 % kQuads), 0x4B000000, 0x7440 + i % 4);
    const float code = __uint_as_float(biased) - (0x1p23f + F::kZeroPoint);
    if constexpr (F::kHasMin) return __fmaf_rn(code, Scale(run), -Min(run));
    return __fmul_rn(code, Scale(run));
  }

  // The same in one operation less, for weights that are about to be rounded to 16 bits. The code
  // is set into the float 128, or if it needs a whole byte into 2^15. That bias is taken off with
  // the min, which is exact in formats without one, and else good to 2^-16 of the scale.
  SLUICE_DEVICE float Roughly(unsigned i) const {
    constexpr float kBias = F::kMaxCode < 128 ? 0x1p7f : 0x1p15f;
    const unsigned run = i / F::kRun;
    const uint32_t selector = F::kMaxCode < 128 ? 0x7044 + i % 4 * 0x100 : 0x7404 + i % 4 * 0x10;
    const uint32_t biased =
        __byte_perm(Quad(run, i / 4 % kQuads), __float_as_uint(kBias), selector);
    float min = 0;
    if constexpr (F::kHasMin) min = Min(run);
    const float offset = __fmaf_rn(-(kBias + F::kZeroPoint), Scale(run), -min);
    return __fmaf_rn(__uint_as_float(biased), Scale(run), offset);
  }

 private:
  static constexpr unsigned kBlockValues = sluice::BlockOf(F::kDtype).values;
  static constexpr unsigned kBlockBytes = sluice::BlockOf(F::kDtype).bytes;
  static constexpr unsigned kRunsPerBlock = kBlockValues / F::kRun;
  static constexpr unsigned kBlocks = kStripInputs / kBlockValues;
  static constexpr unsigned kBytes = kBlocks * kBlockBytes;
  static constexpr unsigned kPieces = kBytes / sizeof(Piece);
  static constexpr unsigned kTailBytes = kBytes % sizeof(Piece);
  // Room for a strip that starts up to 14 bytes into a piece.
  static constexpr unsigned kWords = DivCeil(kBytes + 14, sizeof(Piece)) * 4;
  static_assert(kBlockBytes % 2 == 0, "blocks are read in 16-bit halves");

  struct Block {
    using Format = F;

    SLUICE_DEVICE uint32_t Unsigned(size_t offset, uint32_t /*element*/) const {
      const size_t at = start + offset;
      return at % 4 == 0 ? words[at / 4] : __funnelshift_r(words[at / 4], words[at / 4 + 1], 16);
    }
    SLUICE_DEVICE float Half(size_t offset) const {
      const size_t at = start + offset;
      return F16::Unpack(words[at / 4], at / 2 % 2);
    }

    const uint32_t* words;
    unsigned start;
  };
  SLUICE_DEVICE Block BlockOf(unsigned run) const {
    return {words_, run / kRunsPerBlock * kBlockBytes};
  }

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
    if constexpr (kTailBytes != 0) {
      const std::byte* tail = start + kPieces * kPitch - own * (sizeof(Piece) - kTailBytes);
      Set(kPieces, PieceOfHalves(reinterpret_cast<const uint16_t*>(tail), kTailBytes / 2));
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
      LoadHalves(reinterpret_cast<const uint16_t*>(start), bytes / 2);
    }

    // A block whose scale is zero decodes to zeros, whatever else was loaded there.
    static_assert(kBlocks == 1 || !F::kHasMin);
#pragma unroll
    for (unsigned i = 1; i < kBlocks; ++i) {
      const unsigned half = (i * kBlockBytes + kOffsetOf<F, typename F::D>) / 2;
      if (i >= blocks) words_[half / 2] &= half % 2 == 0 ? 0xFFFF0000 : 0xFFFF;
    }
  }

  // A GGUF row has only 2-byte alignment. This reads the aligned pieces around the strip, and
  // shifts them down by 8, 4 and 2 bytes as needed, since registers cannot be indexed.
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
  SLUICE_DEVICE void LoadHalves(const uint16_t* from, unsigned count) {
#pragma unroll
    for (uint32_t& word : words_) word = 0;
#pragma unroll 1
    for (unsigned first = 0; first < 2 * kWords; first += 8) {
#pragma unroll
      for (unsigned i = 0; i + 4 < kWords; ++i) words_[i] = words_[i + 4];
      Set(kWords / 4 - 1, PieceOfHalves(from + first, first < count ? count - first : 0));
    }
  }

  static SLUICE_DEVICE Piece PieceOfHalves(const uint16_t* from, unsigned count) {
    Piece piece{};
#pragma unroll
    for (unsigned i = 0; i < 8; ++i) {
      if (i < count) piece.words[i / 2] |= uint32_t{from[i]} << i % 2 * 16;
    }
    return piece;
  }

  uint32_t words_[kWords];
};

}  // namespace sluice::cuda

#endif  // SLUICE_CUDA_KERNELS_STRIP_CUH_
