// Packed f32, f16 and bf16 weights. A panel is [input][pair of vectors], in the weights' own type:
// a kernel reads it front to back, multiplies each pair by a broadcast input, and never sums across
// lanes.

#if defined(SLUICE_CPU_SIMD_PACKED_FLOATS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_PACKED_FLOATS_INL_H_
#undef SLUICE_CPU_SIMD_PACKED_FLOATS_INL_H_
#else
#define SLUICE_CPU_SIMD_PACKED_FLOATS_INL_H_
#endif

#include <hwy/highway.h>

#include <cstring>

#include "cpu/kernels.h"
#include "cpu/simd/floats-inl.h"
#include "cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

template <class Type>
struct PackedFloats {
  using T = typename Type::T;

  static void Pack(const Matrix& rows, std::byte* panel) {
    if (rows.rows < PairLanes()) std::memset(panel, 0, rows.cols * PairBytes());
    ForEachWeight(rows, [&](const std::byte* weight, size_t offset) {
      std::memcpy(panel + offset, weight, sizeof(T));
    });
  }

  static void Unpack(const std::byte* panel, const Matrix& rows) {
    ForEachWeight(rows, [&](std::byte* weight, size_t offset) {
      std::memcpy(weight, panel + offset, sizeof(T));
    });
  }

  static void Multiply(const Product& product) {
    if (product.rows <= kMostTiles * kTileRows) return MultiplyFewRows(product);
    MultiplyManyRows<PackedFloats, typename Type::Expanded>(product);
  }

  // For MultiplyManyRows.
  static const float* Expand(const Product& product, size_t output, size_t input, size_t depth) {
    const auto* block =
        reinterpret_cast<const T*>(product.weights + Offset(product, output, input));
    if constexpr (hwy::IsSame<T, float>()) {
      return block;
    } else {
      float* expanded = product.workspace->floats;
      for (size_t i = 0; i < depth * PairLanes(); i += PairLanes()) {
        F32::StorePair(Type::template LoadHalf<0>(block + i), Type::template LoadHalf<1>(block + i),
                       expanded + i);
      }
      return expanded;
    }
  }

  static Ahead Share(const Product& product, size_t output, size_t input, size_t tile,
                     size_t tiles) {
    const size_t step = DivCeil(PairBytes(), tiles);
    const size_t start = HWY_MIN(tile * step, PairBytes() - step) * kDepth;
    return {Address(product.weights) + Offset(product, output, input) + start, step};
  }

 private:
  static constexpr size_t kStreamAhead = 2048;
  static constexpr size_t kStreams = HWY_MIN(4, kGroup / (2 * hn::MaxLanes(DF())));
  static constexpr size_t kMostTiles = 3;  // for more, widening each weight once is faster

  static HWY_INLINE size_t PairBytes() { return PairLanes() * sizeof(T); }

  static HWY_INLINE size_t Offset(const Product& product, size_t output, size_t input) {
    return output / PairLanes() * product.stride + input * PairBytes();
  }

  // Memory is the limit here, so weights go from it straight to the multipliers.
  static void MultiplyFewRows(const Product& product) {
    const size_t tiles = DivCeil(product.rows, kTileRows);
    for (size_t output = 0; output < product.outputs;) {
      // One row of one panel is only two chains of multiply-adds, too few to hide their latency.
      // And a core reads several streams faster than one, best of all with no prefetches of ours.
      const bool at_once =
          product.rows == 1 && output + (kStreams - 1) * PairLanes() < product.outputs;
      for (size_t input = 0; input < product.inputs; input += kDepth) {
        const std::byte* weights = product.weights + Offset(product, output, input);
        for (size_t index = 0, row = 0; index < tiles; ++index) {
          const size_t rows = DivCeil(product.rows - row, tiles - index);
          const Tile tile{product.tokens.At(row, input),
                          weights,
                          product.stride,
                          HWY_MIN(kDepth, product.inputs - input),
                          product.sums + row * kGroup + output,
                          tiles == 1 ? Ahead{Address(weights) + kStreamAhead, PairBytes()}
                                     : Share(product, output, input + kDepth, index, tiles)};
          if (at_once) {
            MultiplyTile<Type, 1, kStreams, 0>::Run(tile);
          } else {
            MultiplyRows<Type>(rows, tile);
          }
          row += rows;
        }
      }
      output += (at_once ? kStreams : 1) * PairLanes();
    }
  }

  // Calls visit(weight, its offset in the panel), a cache line of each row at a time.
  template <class Visit>
  static HWY_INLINE void ForEachWeight(const Matrix rows, const Visit& visit) {
    constexpr size_t kCols = kCacheLine / sizeof(T);
    for (size_t first = 0; first < rows.cols; first += kCols) {
      const size_t end = HWY_MIN(first + kCols, rows.cols);
      for (size_t row = 0; row < rows.rows; ++row) {
        const size_t slot = Type::Slot(row) * sizeof(T);
        for (size_t col = first; col < end; ++col) {
          visit(rows.Row(row) + col * sizeof(T), col * PairBytes() + slot);
        }
      }
    }
  }
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_PACKED_FLOATS_INL_H_
