// Score and Weight of backend/softmax_formula.h, on this target's vectors.

#if defined(SLUICE_CPU_SIMD_SOFTMAX_FORMULA_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_SOFTMAX_FORMULA_INL_H_
#undef SLUICE_CPU_SIMD_SOFTMAX_FORMULA_INL_H_
#else
#define SLUICE_CPU_SIMD_SOFTMAX_FORMULA_INL_H_
#endif

#include <hwy/highway.h>

#include <limits>

#include "backend/softmax.h"
#include "sluice/activations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

namespace softmax_formula {
namespace detail = sluice::HWY_NAMESPACE::detail;
using namespace detail;  // NOLINT(google-build-using-namespace): the formula's operations

#define SLUICE_FORMULA HWY_INLINE
#include "backend/softmax_formula.h"
#undef SLUICE_FORMULA
}  // namespace softmax_formula

using softmax_formula::Score, softmax_formula::Weight;

inline constexpr float kMasked = -std::numeric_limits<float>::infinity();

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_SOFTMAX_FORMULA_INL_H_
