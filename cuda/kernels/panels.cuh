// The layout of packed block weights. A strip is 256 consecutive weights of one row, which is one
// block of a K format or eight of the others.
//
// Packing knows only a strip's size. It cuts each strip into pieces, and interleaves those of a
// panel's 16 rows, so that the threads of half a warp read one stretch of memory:
//
//   panel   | strip 0 | strip 1 | ... | the rest of row 0 | ... | the rest of row 15 |
//   strip   | piece 0 of rows 0..15 | piece 1 of rows 0..15 | ... |
//
// A piece is one load: 16 bytes, and at the strip's end 8, 4 and 2 as needed. The rest is what is
// left of a row after its whole strips. So a panel is exactly as large as its rows were.
#ifndef SLUICE_CUDA_KERNELS_PANELS_CUH_
#define SLUICE_CUDA_KERNELS_PANELS_CUH_

#include "cuda/kernels/access.cuh"
#include "cuda/kernels/kernels.h"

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
  // The widest aligned piece that has this byte and ends within the strip.
  unsigned piece_bytes = sizeof(Piece);
  while ((within | (piece_bytes - 1)) >= strip_bytes) piece_bytes /= 2;
  const unsigned piece = within - within % piece_bytes;
  return panel + (strip + piece) * kPanelRows + own * piece_bytes + (within - piece);
}

}  // namespace sluice::cuda

#endif  // SLUICE_CUDA_KERNELS_PANELS_CUH_
