// Which dot product instructions the kernels use on this target. A test build replaces this file
// with the one in tests/newer_dots/.

#if defined(SLUICE_CPU_SIMD_DOT_INSTRUCTIONS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_DOT_INSTRUCTIONS_INL_H_
#undef SLUICE_CPU_SIMD_DOT_INSTRUCTIONS_INL_H_
#else
#define SLUICE_CPU_SIMD_DOT_INSTRUCTIONS_INL_H_
#endif

#include <hwy/highway.h>

#include "cpu/simd/dot_kind.h"

namespace sluice::cpu::HWY_NAMESPACE {

inline constexpr DotKind kDotKind = Int8DotOf(HWY_TARGET);
inline constexpr bool kHasBf16Dot = HWY_NATIVE_DOT_BF16;

}  // namespace sluice::cpu::HWY_NAMESPACE

#endif  // SLUICE_CPU_SIMD_DOT_INSTRUCTIONS_INL_H_
