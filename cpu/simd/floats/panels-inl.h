// Floats in Layout::kPanels. A panel is [input][output], in the weights' own type. A kernel
// reads it from front to back, and multiplies each input's two vectors of weights by that input,
// broadcast. So it never sums across lanes.

#if defined(SLUICE_CPU_SIMD_FLOATS_PANELS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_FLOATS_PANELS_INL_H_
#undef SLUICE_CPU_SIMD_FLOATS_PANELS_INL_H_
#else
#define SLUICE_CPU_SIMD_FLOATS_PANELS_INL_H_
#endif

#include <hwy/highway.h>

#include <cstring>

#include "cpu/contracts/matmul.h"
#include "cpu/simd/floats-inl.h"
#include "cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

template <class Type>
struct FloatPanels {
  using T = typename Type::T;

  static void Pack(const PanelSource& from, std::byte* panel) {
    if (from.outputs < PanelWidth())
      std::memset(panel, 0, from.inputs * PanelWidth() * kWeightBytes);
    ForEachWeight(from, [&](const std::byte* weight, size_t offset) {
      std::memcpy(panel + offset, weight, kWeightBytes);
    });
  }

  static void Unpack(const std::byte* panel, const PanelSource& to) {
    ForEachWeight(to, [&](std::byte* weight, size_t offset) {
      std::memcpy(weight, panel + offset, kWeightBytes);
    });
  }

  static void Multiply(const MatmulArgs& args) {
    if (args.rows <= kMaxStreamingTiles * kTileRows) return MultiplyFewRows(args);
    MultiplyManyRows<FloatPanels, typename Type::Widened>(args);
  }

  // For MultiplyManyRows.
  static const float* BlockAsF32(const MatmulArgs& args, size_t output, size_t input,
                                 size_t block_k) {
    const auto* block = reinterpret_cast<const T*>(args.weights + Offset(args, output, input));
    if constexpr (hwy::IsSame<T, float>()) {
      return block;
    } else {
      float* widened = args.buffers->unpacked;
      for (size_t i = 0; i < block_k * PanelWidth(); i += PanelWidth()) {
        F32::StorePair(Type::template LoadHalf<0>(block + i), Type::template LoadHalf<1>(block + i),
                       widened + i);
      }
      return widened;
    }
  }

  static TilePrefetch PrefetchForTile(const MatmulArgs& args, size_t output, size_t input,
                                      size_t tile, size_t tiles) {
    const size_t step = DivCeil(BytesPerInput(), tiles);
    const size_t start = HWY_MIN(tile * step, BytesPerInput() - step) * kBlockK;
    return {Address(args.weights) + Offset(args, output, input) + start, step};
  }

 private:
  static constexpr size_t kWeightBytes = sizeof(T) / Type::kInputsPerElement;
  static constexpr size_t kPrefetchBytes = 2048;
  // Panels that a single row reads at once.
  static constexpr size_t kStreams = HWY_MIN(4, kBlockN / (2 * hn::MaxLanes(DF())));
  // MultiplyFewRows widens each weight once for every tile. Beyond this, widening into L1 is
  // faster.
  static constexpr size_t kMaxStreamingTiles = 3;

  static HWY_INLINE size_t BytesPerInput() { return PanelWidth() * sizeof(T); }

  static HWY_INLINE size_t Offset(const MatmulArgs& args, size_t output, size_t input) {
    return output / PanelWidth() * args.stride + input * BytesPerInput();
  }

  // Memory is the limit here, so weights are multiplied as they are loaded, with no copy in L1.
  static void MultiplyFewRows(const MatmulArgs& args) {
    const size_t tiles = DivCeil(args.rows, kTileRows);
    for (size_t output = 0; output < args.outputs;) {
      // A single row takes kStreams panels at once. One panel would be only two chains of
      // multiply-adds, too few to hide their latency. A core also reads several streams faster than
      // one, and fastest without software prefetches.
      const bool several_panels =
          args.rows == 1 && output + (kStreams - 1) * PanelWidth() < args.outputs;
      for (size_t input = 0; input < args.inputs; input += kBlockK) {
        const std::byte* weights = args.weights + Offset(args, output, input);
        for (size_t index = 0, row = 0; index < tiles; ++index) {
          const size_t rows = DivCeil(args.rows - row, tiles - index);
          const Tile tile{args.tokens.FloatAt(row, input),
                          weights,
                          args.stride,
                          HWY_MIN(kBlockK, args.inputs - input),
                          args.sums + row * kBlockN + output,
                          tiles == 1
                              ? TilePrefetch{Address(weights) + kPrefetchBytes, BytesPerInput()}
                              : PrefetchForTile(args, output, input + kBlockK, index, tiles)};
          if (several_panels) {
            MultiplyTile<Type, 1, kStreams, 0>::Run(tile);
          } else {
            MultiplyRows<Type>(rows, tile);
          }
          row += rows;
        }
      }
      output += (several_panels ? kStreams : 1) * PanelWidth();
    }
  }

  // Calls visit(weight, its offset in the panel), a cache line's worth of inputs at a time.
  template <class Visit>
  static HWY_INLINE void ForEachWeight(const PanelSource source, const Visit& visit) {
    constexpr size_t kInputs = kCacheLine / kWeightBytes;
    constexpr size_t kPerElement = Type::kInputsPerElement;
    for (size_t first = 0; first < source.inputs; first += kInputs) {
      const size_t end = HWY_MIN(first + kInputs, source.inputs);
      for (size_t output = 0; output < source.outputs; ++output) {
        const size_t slot = Type::Slot(output) * sizeof(T);
        for (size_t input = first; input < end; ++input) {
          visit(source.data + output * source.output_bytes + input * source.input_bytes,
                input / kPerElement * BytesPerInput() + slot + input % kPerElement * kWeightBytes);
        }
      }
    }
  }
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_FLOATS_PANELS_INL_H_
