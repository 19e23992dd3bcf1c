// Floats in Layout::kRows. A few tokens take dot products along the rows. For many, each K block is
// transposed into L1, and register tiles pass over it.
//
// Both sum in the order that suits the first, so the batch changes no bit. In each K block, input k
// belongs to chain k % kChains, whose multiply-adds start from zero. Each four chains are added up
// in turn, and their total is added to the output's sum.

#if defined(SLUICE_CPU_SIMD_FLOATS_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_FLOATS_ROWS_INL_H_
#undef SLUICE_CPU_SIMD_FLOATS_ROWS_INL_H_
#else
#define SLUICE_CPU_SIMD_FLOATS_ROWS_INL_H_
#endif

#include <hwy/highway.h>

#include <cstring>
#include <utility>

#include "cpu/contracts/matmul.h"
#include "cpu/simd/floats-inl.h"
#include "cpu/simd/prefetcher-inl.h"
#include "cpu/simd/register_tile-inl.h"
#include "cpu/simd/tile-inl.h"
#include "cpu/simd/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// With 16, the chains would be too short for the tiles. So AVX-512 has two outputs in a vector.
inline constexpr size_t kChains = HWY_MIN(kTransposedRows, 8);
inline constexpr size_t kDotOutputs = 4 * kTransposedRows / kChains;

// A copy of the last weights of kCount rows, from `input` on, padded with zeros to kChains.
template <class T, size_t kCount>
struct RowEnds {
  HWY_NOINLINE RowEnds(const std::byte* const* from, size_t input, size_t count) {
    for (size_t i = 0; i < kCount; ++i) {
      std::memcpy(copy[i], from[i] + input * sizeof(T), count * sizeof(T));
      row[i] = copy[i];
    }
  }

  T copy[kCount][kChains] = {};
  const T* row[kCount];
};

// sums += tokens * weights, for kRows tokens and kDotOutputs rows of weights, which are in four
// vectors. Each vector has an accumulator for each token.
template <class Type, size_t kRows, class Indices = std::make_index_sequence<kRows>>
struct DotProducts;

template <class Type, size_t kRows, size_t... kRow>
struct DotProducts<Type, kRows, std::index_sequence<kRow...>> {
  // Prefetches from `ahead` on, `step` bytes for each kChains inputs.
  static HWY_NOINLINE void Run(const MatmulArgs& args, size_t row, size_t output, uintptr_t ahead,
                               size_t step) {
    const WeightRows<kDotOutputs> weights(args, output);
    for (size_t input = 0; input < args.inputs; input += kBlockK) {
      Sum(weights, input, HWY_MIN(input + kBlockK, args.inputs), args.tokens.FloatAt(row, input),
          args.SumsAt(row, output), ahead, step, Zero<kRow>()..., Zero<kRow>()..., Zero<kRow>()...,
          Zero<kRow>()...);
    }
  }

 private:
  using T = typename Type::T;
  using DChains = hn::FixedTag<float, kChains>;

  template <size_t>
  using Sums = VTranspose;
  template <size_t>
  static HWY_INLINE VTranspose Zero() {
    return hn::Zero(DTranspose());
  }

  // For every output in a vector.
  static HWY_INLINE VTranspose Repeated(hn::Vec<DChains> inputs) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    return VTranspose{_mm512_broadcast_f32x8(inputs.raw)};  // Highway's Combine takes a shuffle
#else
    return inputs;
#endif
  }

  template <class Row>
  static HWY_INLINE void Add(const Row* row, size_t at, Sums<kRow>... x, Sums<kRow>&... sum) {
    const VTranspose weights = Gather<Type, kChains>(row, at);
    ((sum = Type::MulAdd(x, weights, sum)), ...);
  }

  static HWY_INLINE void Sum(const WeightRows<kDotOutputs>& weights, size_t input, size_t end,
                             const float* x, float* sums, uintptr_t& ahead, size_t ahead_step,
                             Sums<kRow>... a, Sums<kRow>... b, Sums<kRow>... c, Sums<kRow>... e) {
    const auto step = [&](const auto* row, size_t at, auto... inputs) SLUICE_LAMBDA {
      Add(row, at, inputs..., a...);
      Add(row + 1, at, inputs..., b...);
      Add(row + 2, at, inputs..., c...);
      Add(row + 3, at, inputs..., e...);
    };
    HWY_UNROLL(1)
    for (; input + kChains <= end; input += kChains, x += kChains, ahead += ahead_step) {
      PrefetchStream(ahead, DivCeil(kDotOutputs * kChains * sizeof(T), kCacheLine));
      step(weights.row, input * sizeof(T), Repeated(hn::LoadU(DChains(), x + kRow * kBlockK))...);
    }
    if (input < end) {
      const RowEnds<T, kDotOutputs> ends(weights.row, input, end - input);
      step(ends.row, 0, Repeated(hn::LoadN(DChains(), x + kRow * kBlockK, end - input))...);
    }
    (Finish(sums + kRow * kBlockN, a, b, c, e), ...);
  }

  static HWY_INLINE void Finish(float* sums, VTranspose a, VTranspose b, VTranspose c,
                                VTranspose e) {
    TransposeBlocks(a, b, c, e);
    AddTotals(DTranspose(), hn::Add(hn::Add(hn::Add(a, b), c), e), sums);
  }

  // Each 128 bits of `totals` have four chains' total for each of four outputs.
  template <class D>
  static HWY_INLINE void AddTotals(D d, hn::Vec<D> totals, float* sums) {
    if constexpr (hn::MaxLanes(D()) == 4) {
      hn::StoreU(hn::Add(hn::LoadU(d, sums), totals), d, sums);
    } else {
      const hn::Half<D> half;
      AddTotals(half, hn::LowerHalf(half, totals), sums);
      AddTotals(half, hn::UpperHalf(half, totals), sums + (hn::MaxLanes(D()) > kChains ? 4 : 0));
    }
  }
};

// sums += tokens * weights, for kRows tokens and one K block of a panel, as [chain][input][output].
template <class Type, size_t kRows, class Indices = std::make_index_sequence<2 * kRows>>
struct ChainTile;

template <class Type, size_t kRows, size_t... kIndex>
struct ChainTile<Type, kRows, std::index_sequence<kIndex...>> {
  static HWY_NOINLINE void Run(const float* tokens, const float* weights, size_t block_k,
                               float* HWY_RESTRICT sums, Prefetcher& prefetcher) {
    HWY_ALIGN float totals[sizeof...(kIndex) * kMaxLanes];
    Prefetcher ahead = prefetcher;
    HWY_UNROLL(1)
    for (size_t chain = 0; chain < kChains; ++chain) {
      ahead.Step();
      const size_t first = chain * (kBlockK / kChains);
      AddChain({{}, tokens + chain, weights + first * PanelWidth()},
               (block_k + kChains - 1 - chain) / kChains,
               Address(tokens + kRows * (kBlockK + first)), chain % 4, totals, sums,
               ZeroFor<kIndex>()...);
    }
    prefetcher = ahead;
  }

 private:
  struct Operands : Type {
    HWY_INLINE VF Left(size_t row, size_t k) const {
      return hn::Set(DF(), tokens[row * kBlockK + k * kChains]);
    }
    HWY_INLINE VF Right(size_t vector, size_t k) const {
      return hn::Load(DF(), weights + k * PanelWidth() + vector * hn::Lanes(DF()));
    }

    const float* tokens;
    const float* weights;
  };

  // It is number `place` among its four, and prefetches its share of the next tile's tokens.
  static HWY_INLINE void AddChain(const Operands operands, size_t steps, uintptr_t next_tokens,
                                  size_t place, float* totals, float* sums,
                                  Accumulator<kIndex>... sum) {
    const DF d;
    const size_t lanes = hn::Lanes(d);
    HWY_UNROLL(4)
    for (size_t k = 0; k < steps; ++k) {
      Prefetch(next_tokens + k * kRows * sizeof(float));
      RegisterTile<kRows, 2>::Step(operands, k, sum...);
    }
    if (place != 0) ((sum = hn::Add(hn::Load(d, totals + kIndex * lanes), sum)), ...);
    if (place != 3) return (hn::Store(sum, d, totals + kIndex * lanes), ...);
    (AddTo(sums + kIndex / 2 * kBlockN + kIndex % 2 * lanes, sum), ...);
  }
};

template <class Type>
class FloatRows {
 public:
  static void MultiplyFew(const MatmulArgs& args) {
    const size_t passes = DivCeil(args.rows, kDotRows);
    const size_t step = DivCeil(kDotOutputs * kChains * sizeof(T), passes);
    for (size_t output = 0; output < args.outputs; output += kDotOutputs) {
      // Each pass over these weights prefetches its share of the next, in address order.
      uintptr_t ahead = NextRows(args, output, kDotOutputs);
      for (size_t pass = 0, row = 0; pass < passes; ++pass, ahead += args.inputs / kChains * step) {
        const size_t rows = DivCeil(args.rows - row, passes - pass);
        WithRows<kDotRows>(rows, [&](auto count) SLUICE_LAMBDA {
          DotProducts<Type, count>::Run(args, row, output, ahead, step);
        });
        row += rows;
      }
    }
  }

  // The blocking is that of MultiplyManyRows.
  static void MultiplyMany(const MatmulArgs& args) {
    const size_t tiles = DivCeil(args.rows, kTileRows);
    for (size_t input = 0; input < args.inputs; input += kBlockK) {
      const size_t block_k = HWY_MIN(kBlockK, args.inputs - input);
      for (size_t output = 0; output < args.outputs; output += PanelWidth()) {
        TransposeBlock(args, output, input, block_k);
        const bool last = output + PanelWidth() >= args.outputs;
        const size_t next = last ? (input + kBlockK) * sizeof(T)
                                 : (output + PanelWidth()) * args.stride + input * sizeof(T);
        Prefetcher ahead(Address(args.weights) + next, PanelWidth(), kBlockK * sizeof(T),
                         args.stride);
        ahead.Pace(tiles * kChains);
        for (size_t tile = 0, row = 0; tile < tiles; ++tile) {
          const size_t rows = DivCeil(args.rows - row, tiles - tile);
          WithRows<kTileRows>(rows, [&](auto count) SLUICE_LAMBDA {
            ChainTile<typename Type::Widened, count>::Run(args.tokens.FloatAt(row, input),
                                                          args.buffers->unpacked, block_k,
                                                          args.SumsAt(row, output), ahead);
          });
          row += rows;
        }
      }
    }
  }

 private:
  using T = typename Type::T;
  static constexpr size_t kDotRows = kTileRows / 2;

  static HWY_NOINLINE void TransposeBlock(const MatmulArgs& args, size_t output, size_t input,
                                          size_t block_k) {
    const size_t pitch = kBlockK / kChains * PanelWidth();  // from one chain to the next
    const auto transpose = [&](const auto* row, size_t at, float* to) SLUICE_LAMBDA {
      for (size_t i = 0; i < kChains; i += kTransposeStep) {
        Transpose<Type, kTransposeStep>(row, at + i * sizeof(T), StoreLines{to + i * pitch, pitch});
      }
    };
    for (size_t lane = 0; lane < PanelWidth(); lane += kTransposedRows) {
      const WeightRows<kTransposedRows> weights(args, output + lane);
      float* to = args.buffers->unpacked + lane;
      size_t k = 0;
      for (; k + kChains <= block_k; k += kChains, to += PanelWidth()) {
        transpose(weights.row, (input + k) * sizeof(T), to);
      }
      if (k == block_k) continue;
      transpose(RowEnds<T, kTransposedRows>(weights.row, input + k, block_k - k).row, 0, to);
    }
  }
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_FLOATS_ROWS_INL_H_
