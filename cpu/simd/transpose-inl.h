// Transposes rows of weights into a panel, where each row becomes a lane.

#if defined(SLUICE_CPU_SIMD_TRANSPOSE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_TRANSPOSE_INL_H_
#undef SLUICE_CPU_SIMD_TRANSPOSE_INL_H_
#else
#define SLUICE_CPU_SIMD_TRANSPOSE_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "cpu/simd/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// x86 transposes each 128 bits of a vector at once.
using DTranspose = hwy::If<HWY_ARCH_X86, DF, hn::FixedTag<float, 4>>;
inline constexpr size_t kTransposedRows = hn::MaxLanes(DTranspose());

// A vector of four elements from row[0], then four from row[4], and so on. Each starts at `at`.
template <class Type, class D, class Row>
HWY_INLINE hn::Vec<D> GatherFours(D d, const Row* row, size_t at) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return Type::Load(d, row[0] + at);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, GatherFours<Type>(half, row + hn::MaxLanes(half), at),
                       GatherFours<Type>(half, row, at));
  }
}

// to[i * PanelWidth() + r] = row[r][at + i], for i < 4 and r < kTransposedRows.
template <class Type, class Row>
HWY_INLINE void Transpose(const Row* row, size_t at, float* to) {
  const DTranspose d;
  const auto a = GatherFours<Type>(d, row, at);
  const auto b = GatherFours<Type>(d, row + 1, at);
  const auto c = GatherFours<Type>(d, row + 2, at);
  const auto e = GatherFours<Type>(d, row + 3, at);
  const auto ac01 = hn::InterleaveLower(d, a, c);
  const auto be01 = hn::InterleaveLower(d, b, e);
  const auto ac23 = hn::InterleaveUpper(d, a, c);
  const auto be23 = hn::InterleaveUpper(d, b, e);
  hn::StoreU(hn::InterleaveLower(d, ac01, be01), d, to);
  hn::StoreU(hn::InterleaveUpper(d, ac01, be01), d, to + PanelWidth());
  hn::StoreU(hn::InterleaveLower(d, ac23, be23), d, to + 2 * PanelWidth());
  hn::StoreU(hn::InterleaveUpper(d, ac23, be23), d, to + 3 * PanelWidth());
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_TRANSPOSE_INL_H_
