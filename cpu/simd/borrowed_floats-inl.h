// Borrowed f32, f16 and bf16 weights: the caller's rows, read in place. A few tokens take dot
// products along those rows. Many tokens repay transposing each block into a panel as it is needed.

#if defined(SLUICE_CPU_SIMD_BORROWED_FLOATS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BORROWED_FLOATS_INL_H_
#undef SLUICE_CPU_SIMD_BORROWED_FLOATS_INL_H_
#else
#define SLUICE_CPU_SIMD_BORROWED_FLOATS_INL_H_
#endif

#include <hwy/highway.h>

#include <cstring>
#include <utility>

#include "cpu/kernels.h"
#include "cpu/simd/floats-inl.h"
#include "cpu/simd/tile-inl.h"
#include "cpu/simd/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// kCount rows of weights from `output` on. The last row stands in for those past the end.
template <class T, size_t kCount>
struct WeightRows {
  HWY_INLINE WeightRows(const Product& product, size_t output) {
    for (size_t i = 0; i < kCount; ++i) {
      const size_t index = HWY_MIN(output + i, product.outputs - 1);
      row[i] = reinterpret_cast<const T*>(product.weights + index * product.stride);
    }
  }

  // The last `count` weights of each row, which are less than a vector, padded with zeros.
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

// Adds the dot products of kRows tokens from `row` on, with kDotOutputs rows of weights. The sums
// go output by output, so that the tokens and one vector of weights fit in the registers left over.
template <class Type, size_t kRows, class Indices = std::make_index_sequence<kRows * kDotOutputs>>
struct DotProducts;

template <class Type, size_t kRows, size_t... kIndex>
struct DotProducts<Type, kRows, std::index_sequence<kIndex...>> {
  static HWY_NOINLINE void Run(const Product& product, size_t row, size_t output) {
    for (size_t input = 0; input < product.inputs; input += kSpan) {
      const size_t end = HWY_MIN(input + kSpan, product.inputs);
      Sum(product, row, output, input, end, ZeroFor<kIndex>()...);
    }
  }

 private:
  using T = typename Type::T;
  using Rows = WeightRows<T, kDotOutputs>;

  // Lanes are summed this often, which bounds the length of a chain and so its rounding error.
  static constexpr size_t kSpan = 16 * kDepth;

  static HWY_INLINE void Sum(const Product& product, size_t row, size_t output, size_t begin,
                             size_t end, Accumulator<kIndex>... sum) {
    const DF d;
    const size_t lanes = hn::Lanes(d);
    const Rows weights(product, output);
    // Each pass over these weights prefetches its share of the next rows. For one token and f32,
    // the hardware's own prefetcher does better.
    const bool prefetch = kRows > 1 || sizeof(T) < 4 || product.rows > 1;
    const size_t passes = DivCeil(product.rows, kDotRows);
    const size_t step = DivCeil(lanes * sizeof(T), passes);
    size_t ahead = kDotOutputs * product.stride +
                   (row / kDotRows * product.inputs + begin) * sizeof(T) / passes;
    const size_t whole = end - end % lanes;
    for (size_t block = begin; block < whole; block += kDepth) {
      const float* x = product.tokens.At(row, block);
      const size_t block_end = HWY_MIN(block + kDepth, whole);
      for (size_t k = block; k < block_end; k += lanes, x += lanes, ahead += step) {
        if (prefetch) {
          for (const T* from : weights.row) Prefetch(Address(from) + ahead);
        }
        ((sum = hn::MulAdd(hn::LoadU(d, x + kIndex % kRows * kDepth),
                           Type::Load(d, weights.row[kIndex / kRows] + k), sum)),
         ...);
      }
    }
    if (whole != end) {
      const float* x = product.tokens.At(row, whole);
      const typename Rows::Tail tail(weights, whole, end - whole);
      const auto valid = hn::FirstN(d, end - whole);
      ((sum = hn::MulAdd(hn::IfThenElseZero(valid, hn::LoadU(d, x + kIndex % kRows * kDepth)),
                         Type::Load(d, tail.row[kIndex / kRows]), sum)),
       ...);
    }
    float* sums = product.sums + row * kGroup + output;
    ((sums[kIndex % kRows * kGroup + kIndex / kRows] += hn::ReduceSum(d, sum)), ...);
  }
};

template <class Type>
struct BorrowedFloats {
  using T = typename Type::T;

  static void Multiply(const Product& product) {
    if (product.batch_rows > kMostRowsForDots) return MultiplyManyRows<BorrowedFloats>(product);
    for (size_t output = 0; output < product.outputs; output += kDotOutputs) {
      for (size_t row = 0; row < product.rows; row += kDotRows) Dots(product, row, output);
    }
  }

  // For MultiplyManyRows.
  static const float* Expand(const Product& product, size_t output, size_t input, size_t depth) {
    const size_t whole = depth - depth % 4;
    for (size_t lane = 0; lane < PairLanes(); lane += kTransposedRows) {
      const WeightRows<T, kTransposedRows> weights(product, output + lane);
      float* to = product.workspace->floats + lane;
      for (size_t k = 0; k < whole; k += 4)
        Transpose<Type>(weights.row, input + k, to + k * PairLanes());
      if (whole != depth) {
        const typename WeightRows<T, kTransposedRows>::Tail tail(weights, input + whole,
                                                                 depth - whole);
        Transpose<Type>(tail.row, 0, to + whole * PairLanes());
      }
    }
    return product.workspace->floats;
  }

  // One row of the block for each tile.
  static Ahead Share(const Product& product, size_t output, size_t input, size_t tile,
                     size_t /*tiles*/) {
    const size_t row = output + tile % PairLanes();
    return {Address(product.weights) + row * product.stride + input * sizeof(T), sizeof(T)};
  }

 private:
  static constexpr size_t kMostRowsForDots = 20;  // where the two ways are level, on Zen 3

  template <size_t kMost = kDotRows>
  static HWY_INLINE void Dots(const Product& product, size_t row, size_t output) {
    if constexpr (kMost > 1) {
      if (product.rows - row < kMost) return Dots<kMost - 1>(product, row, output);
    }
    DotProducts<Type, kMost>::Run(product, row, output);
  }
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BORROWED_FLOATS_INL_H_
