// The register tile, and the cache blocking around it. Any weight format that can write one block
// of a panel as f32 gets its many-rows kernel from here.

#if defined(SLUICE_CPU_SIMD_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_TILE_INL_H_
#undef SLUICE_CPU_SIMD_TILE_INL_H_
#else
#define SLUICE_CPU_SIMD_TILE_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <utility>

#include "cpu/kernels.h"
#include "cpu/simd/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// Two accumulators a row, with room left for two vectors of weights and a broadcast input.
#if HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3)
inline constexpr size_t kTileRows = kMaxTileRows;  // 32 registers
#else
inline constexpr size_t kTileRows = 6;  // 16 registers
#endif

// SVE vectors cannot be array elements, so a tile's accumulators are a parameter pack, and its
// loops over them are folds. Compilers merge the repeated loads.
template <size_t>
using Accumulator = VF;
template <size_t>
HWY_INLINE VF ZeroFor() {
  return hn::Zero(DF());
}

HWY_INLINE void AddTo(float* sums, VF v) {
  hn::StoreU(hn::Add(hn::LoadU(DF(), sums), v), DF(), sums);
}

// Memory to prefetch during a tile: `step` more bytes for each input.
struct Ahead {
  uintptr_t address;
  size_t step;
};

struct Tile {
  const float* tokens;  // one block
  const void* weights;  // the same block of a panel: [input][pair of vectors]
  size_t panel_bytes;   // to the next panel, in a tile of several
  size_t depth;
  float* sums;
  Ahead ahead;
};

// sums += tokens * weights, for kRows tokens and kPanels panels of Type. It prefetches every so
// many inputs, or never.
template <class Type, size_t kRows, size_t kPanels = 1, size_t kPrefetchEvery = 1,
          class Indices = std::make_index_sequence<kRows * 2 * kPanels>>
struct MultiplyTile;

template <class Type, size_t kRows, size_t kPanels, size_t kPrefetchEvery, size_t... kIndex>
struct MultiplyTile<Type, kRows, kPanels, kPrefetchEvery, std::index_sequence<kIndex...>> {
  static HWY_NOINLINE void Run(const Tile& tile) { Sum(tile, ZeroFor<kIndex>()...); }

 private:
  using T = typename Type::T;
  static constexpr size_t kVectors = 2 * kPanels;

  template <size_t kVector>
  static HWY_INLINE VF Weight(const Tile& tile, size_t k) {
    const size_t panel = kVector / 2 * (tile.panel_bytes / sizeof(T));
    const T* pair = static_cast<const T*>(tile.weights) + panel + k * PairLanes();
    return Type::template LoadHalf<kVector % 2>(pair);
  }

  static HWY_INLINE void Step(const Tile& tile, size_t k, Accumulator<kIndex>&... sum) {
    ((sum = Type::MulAdd(hn::Set(DF(), tile.tokens[kIndex / kVectors * kDepth + k]),
                         Weight<kIndex % kVectors>(tile, k), sum)),
     ...);
  }

  static HWY_INLINE void Sum(const Tile tile, Accumulator<kIndex>... sum) {
    constexpr size_t kUnroll = 4;
    constexpr size_t kTokenBytes = kUnroll * kRows * sizeof(float);
    const DF d;
    uintptr_t weights_ahead = tile.ahead.address;
    uintptr_t tokens_ahead = Address(tile.tokens + kRows * kDepth);  // the next tile's
    size_t k = 0;
    HWY_UNROLL(1)
    for (; k + kUnroll <= tile.depth; k += kUnroll, tokens_ahead += kTokenBytes) {
      for (size_t line = 0; line < kTokenBytes; line += kCacheLine) Prefetch(tokens_ahead + line);
      for (size_t i = 0; i < kUnroll; ++i) {
        if (kPrefetchEvery != 0 && i % HWY_MAX(kPrefetchEvery, 1) == 0) {
          Prefetch(weights_ahead);
          weights_ahead += kPrefetchEvery * tile.ahead.step;
        }
        Step(tile, k + i, sum...);
      }
    }
    for (; k < tile.depth; ++k) Step(tile, k, sum...);
    (AddTo(tile.sums + kIndex / kVectors * kGroup + kIndex % kVectors * hn::Lanes(d), sum), ...);
  }
};

// Runs the one-panel tile that has `rows` rows, from 1 to kMost.
template <class Type, size_t kMost = kTileRows>
HWY_INLINE void MultiplyRows(size_t rows, const Tile& tile) {
  if constexpr (kMost > 1) {
    if (rows < kMost) return MultiplyRows<Type, kMost - 1>(rows, tile);
  }
  MultiplyTile<Type, kMost>::Run(tile);
}

// One block of one panel stays in L1 while every tile of rows passes over it, and that block of the
// tokens stays in L2 while every panel does. Meanwhile the next weights are fetched from memory, a
// share in each tile. `Source` has:
//
//   Expand(product, output, input, depth)        the block as [input][pair] f32, perhaps written to
//                                                the workspace
//   Share(product, output, input, tile, tiles)   that tile's share of the block's memory
template <class Source, class Expanded = F32>
void MultiplyManyRows(const Product& product) {
  const size_t tiles = DivCeil(product.rows, kTileRows);
  for (size_t input = 0; input < product.inputs; input += kDepth) {
    const size_t depth = HWY_MIN(kDepth, product.inputs - input);
    for (size_t output = 0; output < product.outputs; output += PairLanes()) {
      const float* weights = Source::Expand(product, output, input, depth);
      const bool last_panel = output + PairLanes() >= product.outputs;
      const size_t next_output = last_panel ? 0 : output + PairLanes();
      const size_t next_input = last_panel ? input + kDepth : input;
      for (size_t tile = 0, row = 0; tile < tiles; ++tile) {
        // Even heights: a last tile of one or two rows would wait on its own multiply-adds.
        const size_t rows = DivCeil(product.rows - row, tiles - tile);
        const Tile work{product.tokens.At(row, input),
                        weights,
                        0,
                        depth,
                        product.sums + row * kGroup + output,
                        Source::Share(product, next_output, next_input, tile, tiles)};
        if (rows == kTileRows && 4 * work.ahead.step <= kCacheLine) {
          MultiplyTile<Expanded, kTileRows, 1, 4>::Run(work);  // most of a long prompt
        } else {
          MultiplyRows<Expanded>(rows, work);
        }
        row += rows;
      }
    }
  }
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_TILE_INL_H_
