// Walks packed or borrowed block weights a chunk at a time: kDepth inputs of one panel. A borrowed
// chunk is packed on the way, into L1, so both kinds share their kernels and give the same bits.

#if defined(SLUICE_CPU_SIMD_BLOCKS_CHUNKS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BLOCKS_CHUNKS_INL_H_
#undef SLUICE_CPU_SIMD_BLOCKS_CHUNKS_INL_H_
#else
#define SLUICE_CPU_SIMD_BLOCKS_CHUNKS_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "cpu/kernels.h"
#include "cpu/simd/blocks/panel-inl.h"

#undef SLUICE_INLINE_LAMBDA
#if HWY_COMPILER_GCC
#define SLUICE_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))
#else
#define SLUICE_INLINE_LAMBDA HWY_ATTR
#endif

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

template <class F>
struct Chunks {
  static HWY_INLINE const std::byte* Get(const Product& product, size_t output, size_t input,
                                         size_t depth, Lookahead<F>& ahead) {
    const std::byte* first = product.weights + Offset(product, output, input);
    if (product.packed) return first;
    const Matrix rows{const_cast<std::byte*>(first), HWY_MIN(PairLanes(), product.outputs - output),
                      depth, product.stride, F::kDtype};
    BlockPanel<F>::PackAndFetch(rows, product.workspace->packed, ahead);
    return product.workspace->packed;
  }

  // For a walk that takes a chunk of each panel in turn.
  static HWY_INLINE Lookahead<F> Below(const Product& product, size_t output, size_t input) {
    if (input + kDepth >= product.inputs) return From(product, product.next, output, 0);
    return From(product, product.weights, output, input + kDepth);
  }

  // For a walk that finishes so many panels before the next ones. Memory is fastest when read in
  // order, so borrowed rows are fetched a whole panel ahead.
  static HWY_INLINE Lookahead<F> Following(const Product& product, size_t output, size_t input,
                                           size_t panels = 1) {
    if (product.packed && input + kDepth < product.inputs) return Below(product, output, input);
    const size_t span = panels * PairLanes();
    Lookahead<F> ahead = output + span < product.outputs
                             ? From(product, product.weights, output + span, 0)
                             : From(product, product.next, output % span, 0);
    if (!product.packed) {
      ahead.stride = product.stride / DivCeil(product.inputs, kDepth);
      ahead.address += input / kDepth * PairLanes() * ahead.stride;
    }
    return ahead;
  }

 private:
  static HWY_INLINE Lookahead<F> From(const Product& product, const std::byte* weights,
                                      size_t output, size_t input) {
    return {Address(weights) + Offset(product, output, input),
            product.packed ? Lookahead<F>::kPieceBytes : product.stride,
            weights != nullptr ? PairLanes() : 0};
  }

  static HWY_INLINE size_t Offset(const Product& product, size_t output, size_t input) {
    const size_t bytes = input / kDepth * Lookahead<F>::kPieceBytes;
    return product.packed ? output / PairLanes() * product.stride + bytes * PairLanes()
                          : output * product.stride + bytes;
  }
};

// A chunk as runs, numbered from its start.
template <class F>
struct PackedRuns {
  static constexpr size_t kPerBlock = BlockPanel<F>::kValues / F::kRun;

  // Calls visit(run) for each of `runs`. A block's runs are unrolled, which turns the format's
  // shifts and offsets into constants.
  template <class Visit>
  static HWY_INLINE void ForEach(size_t runs, const Visit& visit) {
    if constexpr (kPerBlock > 1) {
      HWY_UNROLL(16)
      for (size_t run = 0; run < kPerBlock; ++run) visit(run);
    } else {
      HWY_UNROLL(1)
      for (size_t run = 0; run < runs; ++run) visit(run);
    }
  }

  HWY_INLINE Words Quad(size_t vector, size_t run, size_t quad) const {
    return F::Quad(Block(vector, run), run % kPerBlock, quad);
  }
  HWY_INLINE VF Scale(size_t vector, size_t run) const {
    return F::Scale(Block(vector, run), run % kPerBlock);
  }
  HWY_INLINE VF Min(size_t vector, size_t run) const {
    return F::Min(Block(vector, run), run % kPerBlock);
  }
  // The min, had the bytes been centred.
  HWY_INLINE VF CentredMin(size_t vector, size_t run) const {
    if constexpr (F::kCentre == 0) return Min(vector, run);
    return hn::NegMulAdd(Scale(vector, run), hn::Set(DF(), F::kCentre), Min(vector, run));
  }
  HWY_INLINE BlockView Block(size_t vector, size_t run) const {
    return BlockPanel<F>::View(chunk, kPerBlock > 1 ? 0 : run, vector);
  }

  const std::byte* chunk;
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_CHUNKS_INL_H_
