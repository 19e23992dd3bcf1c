// With the option SLUICE_TEST_NEWER_DOTS, this file replaces the library's own of the same name.
// sse2 then runs the kernels for VNNI and for bf16 dot products, on Highway's emulation of those
// instructions, so that a machine without them can test the kernels.

#if defined(SLUICE_TESTS_NEWER_DOTS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_TESTS_NEWER_DOTS_INL_H_
#undef SLUICE_TESTS_NEWER_DOTS_INL_H_
#else
#define SLUICE_TESTS_NEWER_DOTS_INL_H_
#endif

#include <hwy/highway.h>

#include "cpu/simd/dot_kind.h"

namespace sluice::cpu::HWY_NAMESPACE {

inline constexpr DotKind kDotKind = Int8DotOf(HWY_TARGET == HWY_SSE2 ? HWY_AVX3_DL : HWY_TARGET);
inline constexpr bool kHasBf16Dot = HWY_TARGET == HWY_SSE2 || HWY_NATIVE_DOT_BF16;

}  // namespace sluice::cpu::HWY_NAMESPACE

#endif  // SLUICE_TESTS_NEWER_DOTS_INL_H_
