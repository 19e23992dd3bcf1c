// The register tile of the layers and of attention: kRows x kVectors accumulators, each of which
// takes one multiply-add at each step k. `Operands` says of what:
//
//   Left(row, k), Right(vector, k)   the factors; compilers merge the repeated loads
//   MulAdd(left, right, sum)
//   Start(row, vector)               for Run: an accumulator's first value
//   BeforeStep(k)                    for Run: the place to prefetch
//   Finish(row, vector, sum)         for Run: what becomes of its last
//
// SVE vectors cannot be array elements, so the accumulators are a parameter pack, and the loops
// over them are folds. Accumulator kIndex is row kIndex / kVectors, and vector kIndex % kVectors.

#if defined(SLUICE_CPU_SIMD_REGISTER_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_REGISTER_TILE_INL_H_
#undef SLUICE_CPU_SIMD_REGISTER_TILE_INL_H_
#else
#define SLUICE_CPU_SIMD_REGISTER_TILE_INL_H_
#endif

#include <hwy/highway.h>

#include <cstddef>
#include <utility>

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

#if HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3)
inline constexpr size_t kVectorRegisters = 32;
#else
inline constexpr size_t kVectorRegisters = 16;
#endif

// A base for Operands that prefetch nothing.
struct WithoutPrefetch {
  static HWY_INLINE void BeforeStep(size_t /*k*/) {}
};

template <size_t kRows, size_t kVectors, class Indices = std::make_index_sequence<kRows * kVectors>>
struct RegisterTile;

template <size_t kRows, size_t kVectors, size_t... kIndex>
struct RegisterTile<kRows, kVectors, std::index_sequence<kIndex...>> {
  template <class Operands, class... Sum>
  static HWY_INLINE void Step(const Operands& operands, size_t k, Sum&... sum) {
    ((sum = operands.MulAdd(operands.Left(kIndex / kVectors, k),
                            operands.Right(kIndex % kVectors, k), sum)),
     ...);
  }

  // Takes the steps from 0 to `steps`.
  template <class Operands>
  static HWY_INLINE void Run(const Operands& operands, size_t steps) {
    RunFrom(operands, steps, operands.Start(kIndex / kVectors, kIndex % kVectors)...);
  }

 private:
  template <class Operands, class... Sum>
  static HWY_INLINE void RunFrom(const Operands operands, size_t steps, Sum... sum) {
    HWY_UNROLL(1)
    for (size_t k = 0; k < steps; ++k) {
      operands.BeforeStep(k);
      Step(operands, k, sum...);
    }
    (operands.Finish(kIndex / kVectors, kIndex % kVectors, sum), ...);
  }
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_REGISTER_TILE_INL_H_
