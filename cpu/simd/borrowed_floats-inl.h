// Borrowed f32, f16 and bf16 weights: the caller's rows, read in place. For a few tokens, the
// kernel takes dot products along those rows. For many, it transposes each K block into a panel in
// L1, and runs the same microkernel as for packed weights.

#if defined(SLUICE_CPU_SIMD_BORROWED_FLOATS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BORROWED_FLOATS_INL_H_
#undef SLUICE_CPU_SIMD_BORROWED_FLOATS_INL_H_
#else
#define SLUICE_CPU_SIMD_BORROWED_FLOATS_INL_H_
#endif

#include <hwy/highway.h>

#include <cstring>
#include <utility>

#include "cpu/contracts/matmul.h"
#include "cpu/simd/floats-inl.h"
#include "cpu/simd/tile-inl.h"
#include "cpu/simd/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// Pointers to kCount rows of weights from `output` on. Rows past the end repeat the last one.
template <class T, size_t kCount>
struct WeightRows {
  HWY_INLINE WeightRows(const MatmulArgs& args, size_t output) {
    for (size_t i = 0; i < kCount; ++i) {
      const size_t index = HWY_MIN(output + i, args.outputs - 1);
      row[i] = reinterpret_cast<const T*>(args.weights + index * args.stride);
    }
  }

  // A copy of the last `count` weights of each row, padded with zeros to a whole vector.
  struct Tail {
    HWY_INLINE Tail(const WeightRows& rows, size_t input, size_t count) {
      for (size_t i = 0; i < kCount; ++i)
        std::memcpy(row[i], rows.row[i] + input, count * sizeof(T));
    }
    T row[kCount][kMaxLanes] = {};
  };

  const T* row[kCount];
};

inline constexpr size_t kDotOutputs = 4;
inline constexpr size_t kDotRows = kTileRows / 2;

// Adds to the sums the dot products of kRows tokens, from `row` on, with kDotOutputs rows of
// weights. The accumulators are ordered by output, so that only the tokens and one vector of
// weights need registers beside them.
template <class Type, size_t kRows, class Indices = std::make_index_sequence<kRows * kDotOutputs>>
struct DotProducts;

template <class Type, size_t kRows, size_t... kIndex>
struct DotProducts<Type, kRows, std::index_sequence<kIndex...>> {
  static HWY_NOINLINE void Run(const MatmulArgs& args, size_t row, size_t output) {
    for (size_t input = 0; input < args.inputs; input += kSpan) {
      const size_t end = HWY_MIN(input + kSpan, args.inputs);
      Sum(args, row, output, input, end, ZeroFor<kIndex>()...);
    }
  }

 private:
  using T = typename Type::T;
  using Rows = WeightRows<T, kDotOutputs>;

  // Lanes are summed this often, which bounds the length of a chain and so its rounding error.
  static constexpr size_t kSpan = 16 * kBlockK;

  static HWY_INLINE void Sum(const MatmulArgs& args, size_t row, size_t output, size_t begin,
                             size_t end, Accumulator<kIndex>... sum) {
    const DF d;
    const size_t lanes = hn::Lanes(d);
    const Rows weights(args, output);
    // Each pass over these weights prefetches its share of the next rows. For one token and f32,
    // the hardware's own prefetcher does better.
    const bool prefetch = kRows > 1 || sizeof(T) < 4 || args.rows > 1;
    const size_t passes = DivCeil(args.rows, kDotRows);
    const size_t step = DivCeil(lanes * sizeof(T), passes);
    size_t ahead =
        kDotOutputs * args.stride + (row / kDotRows * args.inputs + begin) * sizeof(T) / passes;
    const size_t whole = end - end % lanes;
    for (size_t block = begin; block < whole; block += kBlockK) {
      const float* x = args.tokens.FloatAt(row, block);
      const size_t block_end = HWY_MIN(block + kBlockK, whole);
      for (size_t k = block; k < block_end; k += lanes, x += lanes, ahead += step) {
        if (prefetch) {
          for (const T* from : weights.row) Prefetch(Address(from) + ahead);
        }
        ((sum = hn::MulAdd(hn::LoadU(d, x + kIndex % kRows * kBlockK),
                           Type::Load(d, weights.row[kIndex / kRows] + k), sum)),
         ...);
      }
    }
    if (whole != end) {
      const float* x = args.tokens.FloatAt(row, whole);
      const typename Rows::Tail tail(weights, whole, end - whole);
      const auto valid = hn::FirstN(d, end - whole);
      ((sum = hn::MulAdd(hn::IfThenElseZero(valid, hn::LoadU(d, x + kIndex % kRows * kBlockK)),
                         Type::Load(d, tail.row[kIndex / kRows]), sum)),
       ...);
    }
    float* sums = args.sums + row * kBlockN + output;
    ((sums[kIndex % kRows * kBlockN + kIndex / kRows] += hn::ReduceSum(d, sum)), ...);
  }
};

template <class Type>
struct BorrowedFloats {
  using T = typename Type::T;

  static void Multiply(const MatmulArgs& args) {
    if (args.batch_rows > kMaxRowsForDots) return MultiplyManyRows<BorrowedFloats>(args);
    for (size_t output = 0; output < args.outputs; output += kDotOutputs) {
      for (size_t row = 0; row < args.rows; row += kDotRows) Dots(args, row, output);
    }
  }

  // For MultiplyManyRows.
  static const float* BlockAsF32(const MatmulArgs& args, size_t output, size_t input,
                                 size_t block_k) {
    const size_t whole = block_k - block_k % 4;
    for (size_t lane = 0; lane < PanelWidth(); lane += kTransposedRows) {
      const WeightRows<T, kTransposedRows> weights(args, output + lane);
      float* to = args.buffers->unpacked + lane;
      for (size_t k = 0; k < whole; k += 4)
        Transpose<Type>(weights.row, input + k, to + k * PanelWidth());
      if (whole != block_k) {
        const typename WeightRows<T, kTransposedRows>::Tail tail(weights, input + whole,
                                                                 block_k - whole);
        Transpose<Type>(tail.row, 0, to + whole * PanelWidth());
      }
    }
    return args.buffers->unpacked;
  }

  // Each tile prefetches one of the block's rows.
  static TilePrefetch PrefetchForTile(const MatmulArgs& args, size_t output, size_t input,
                                      size_t tile, size_t /*tiles*/) {
    const size_t row = output + tile % PanelWidth();
    return {Address(args.weights) + row * args.stride + input * sizeof(T), sizeof(T)};
  }

 private:
  static constexpr size_t kMaxRowsForDots = 20;  // measured on Zen 3: transposing wins from here

  template <size_t kMaxRows = kDotRows>
  static HWY_INLINE void Dots(const MatmulArgs& args, size_t row, size_t output) {
    if constexpr (kMaxRows > 1) {
      if (args.rows - row < kMaxRows) return Dots<kMaxRows - 1>(args, row, output);
    }
    DotProducts<Type, kMaxRows>::Run(args, row, output);
  }
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BORROWED_FLOATS_INL_H_
