// The formats of backend/blocks/, on vectors in which each lane has a block of its own.

#if defined(SLUICE_CPU_SIMD_BLOCKS_FORMATS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BLOCKS_FORMATS_INL_H_
#undef SLUICE_CPU_SIMD_BLOCKS_FORMATS_INL_H_
#else
#define SLUICE_CPU_SIMD_BLOCKS_FORMATS_INL_H_
#endif

#include <hwy/highway.h>

#include "backend/dtype.h"
#include "cpu/simd/blocks/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

namespace formats {
using Floats = VF;
using hn::Mul, hn::Or;
#define SLUICE_DECODER HWY_INLINE
#include "backend/blocks/all.h"
#undef SLUICE_DECODER
}  // namespace formats

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_FORMATS_INL_H_
