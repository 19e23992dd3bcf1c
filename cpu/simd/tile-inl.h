// The f32 microkernel, which computes one register tile, and the cache blocking around it. A weight
// format that can write one K block of a panel as f32 gets its kernel for many rows from here.

#if defined(SLUICE_CPU_SIMD_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_TILE_INL_H_
#undef SLUICE_CPU_SIMD_TILE_INL_H_
#else
#define SLUICE_CPU_SIMD_TILE_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <type_traits>
#include <utility>

#include "cpu/contracts/matmul.h"
#include "cpu/simd/floats-inl.h"
#include "cpu/simd/register_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// Two accumulators a row, with room left for two vectors of weights and a broadcast input.
inline constexpr size_t kTileRows = kVectorRegisters == 32 ? kMaxTileRows : 6;

// For a parameter pack of accumulators: see register_tile-inl.h.
template <size_t>
using Accumulator = VF;
template <size_t>
HWY_INLINE VF ZeroFor() {
  return hn::Zero(DF());
}

HWY_INLINE void AddTo(float* sums, VF v) {
  hn::StoreU(hn::Add(hn::LoadU(DF(), sums), v), DF(), sums);
}

// What a tile prefetches while it computes: from `address` on, `step` bytes for each input.
struct TilePrefetch {
  uintptr_t address;
  size_t step;
};

struct Tile {
  const float* tokens;  // one K block: [row][kBlockK]
  const void* weights;  // the same K block of a panel: [input][output]
  size_t panel_bytes;   // to the next panel, in a tile of several
  size_t block_k;       // inputs in this K block: kBlockK, or fewer in the last
  float* sums;
  TilePrefetch ahead;
};

// sums += tokens * weights, for kRows tokens and kPanels panels of Type. It prefetches weights once
// in every kPrefetchEvery inputs, or never if that is 0. Accumulator kIndex belongs to row kIndex /
// kVectors, and to vector kIndex % kVectors of the outputs.
template <class Type, size_t kRows, size_t kPanels = 1, size_t kPrefetchEvery = 1,
          class Indices = std::make_index_sequence<kRows * 2 * kPanels>>
struct MultiplyTile;

template <class Type, size_t kRows, size_t kPanels, size_t kPrefetchEvery, size_t... kIndex>
struct MultiplyTile<Type, kRows, kPanels, kPrefetchEvery, std::index_sequence<kIndex...>> {
  static HWY_NOINLINE void Run(const Tile& tile) { Sum(tile, ZeroFor<kIndex>()...); }

 private:
  using T = typename Type::T;
  static constexpr size_t kVectors = 2 * kPanels;

  struct Operands : Type {
    HWY_INLINE VF Left(size_t row, size_t k) const {
      return hn::Set(DF(), tile.tokens[row * kBlockK + k]);
    }
    HWY_INLINE VF Right(size_t vector, size_t k) const {
      const size_t panel = vector / 2 * (tile.panel_bytes / sizeof(T));
      const T* pair = static_cast<const T*>(tile.weights) + panel + k * PanelWidth();
      return vector % 2 == 0 ? Type::template LoadHalf<0>(pair) : Type::template LoadHalf<1>(pair);
    }

    const Tile& tile;
  };

  static HWY_INLINE void Step(const Tile& tile, size_t k, Accumulator<kIndex>&... sum) {
    RegisterTile<kRows, kVectors>::Step(Operands{{}, tile}, k, sum...);
  }

  static HWY_INLINE void Sum(const Tile tile, Accumulator<kIndex>... sum) {
    constexpr size_t kUnroll = 4;
    constexpr size_t kTokenBytes = kUnroll * kRows * sizeof(float);
    const DF d;
    uintptr_t weights_ahead = tile.ahead.address;
    uintptr_t tokens_ahead = Address(tile.tokens + kRows * kBlockK);  // the next tile's
    size_t k = 0;
    HWY_UNROLL(1)
    for (; k + kUnroll <= tile.block_k; k += kUnroll, tokens_ahead += kTokenBytes) {
      for (size_t line = 0; line < kTokenBytes; line += kCacheLine) Prefetch(tokens_ahead + line);
      for (size_t i = 0; i < kUnroll; ++i) {
        if (kPrefetchEvery != 0 && i % HWY_MAX(kPrefetchEvery, 1) == 0) {
          Prefetch(weights_ahead);
          weights_ahead += kPrefetchEvery * tile.ahead.step;
        }
        Step(tile, k + i, sum...);
      }
    }
    for (; k < tile.block_k; ++k) Step(tile, k, sum...);
    (AddTo(tile.sums + kIndex / kVectors * kBlockN + kIndex % kVectors * hn::Lanes(d), sum), ...);
  }
};

// Calls run(rows), with that number, from 1 to kMaxRows, as a constant.
template <size_t kMaxRows, class Run>
HWY_INLINE void WithRows(size_t rows, const Run& run) {
  if constexpr (kMaxRows > 1) {
    if (rows < kMaxRows) return WithRows<kMaxRows - 1>(rows, run);
  }
  run(std::integral_constant<size_t, kMaxRows>());
}

// Runs the one-panel tile that has `rows` rows.
template <class Type>
HWY_INLINE void MultiplyRows(size_t rows, const Tile& tile) {
  WithRows<kTileRows>(rows,
                      [&](auto count) SLUICE_LAMBDA { MultiplyTile<Type, count>::Run(tile); });
}

// The kernel for many rows. One K block of one panel stays in L1 while every tile of rows passes
// over it, and that K block of the tokens stays in L2 while every panel does. Meanwhile each tile
// prefetches a part of the next block of weights. `Source` has:
//
//   BlockAsF32(args, output, input, block_k)
//       The K block that starts at `input`, of the panel that starts at `output`, as
//       [input][output] f32. It may be written to args.buffers.
//   PrefetchForTile(args, output, input, tile, tiles)
//       The part of such a block that tile number `tile`, of `tiles`, should prefetch.
template <class Source, class Widened = F32>
void MultiplyManyRows(const MatmulArgs& args, const Source& source = {}) {
  const size_t tiles = DivCeil(args.rows, kTileRows);
  for (size_t input = 0; input < args.inputs; input += kBlockK) {
    const size_t block_k = HWY_MIN(kBlockK, args.inputs - input);
    for (size_t output = 0; output < args.outputs; output += PanelWidth()) {
      const float* weights = source.BlockAsF32(args, output, input, block_k);
      const bool last_panel = output + PanelWidth() >= args.outputs;
      const size_t next_output = last_panel ? 0 : output + PanelWidth();
      const size_t next_input = last_panel ? input + kBlockK : input;
      for (size_t tile = 0, row = 0; tile < tiles; ++tile) {
        // Spread the rows evenly. A last tile of one or two rows would have too few independent
        // multiply-adds to hide their latency.
        const size_t rows = DivCeil(args.rows - row, tiles - tile);
        const Tile work{args.tokens.FloatAt(row, input),
                        weights,
                        0,
                        block_k,
                        args.sums + row * kBlockN + output,
                        Source::PrefetchForTile(args, next_output, next_input, tile, tiles)};
        // With many tiles each has little to prefetch, and one line in four inputs covers it.
        if (rows == kTileRows && 4 * work.ahead.step <= kCacheLine) {
          MultiplyTile<Widened, kTileRows, 1, 4>::Run(work);  // most of a long prompt
        } else {
          MultiplyRows<Widened>(rows, work);
        }
        row += rows;
      }
    }
  }
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_TILE_INL_H_
