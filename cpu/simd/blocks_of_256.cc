// The matmul kernels for blocks of 256. They are apart from those of 32 so that two cores can share
// the longest part of the build.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/blocks_of_256.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include <hwy/highway.h>

#include "cpu/simd/blocks/table-inl.h"
#include "cpu/simd/shared_kernels.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

KernelTable KernelsForBlocksOf256(sluice_dtype dtype) {
#if SLUICE_SHARES_KERNELS(HWY_AVX3_ZEN4, HWY_AVX3_DL)
  return N_AVX3_DL::KernelsForBlocksOf256(dtype);
#else
  return TableOfBlocks<true>(dtype);
#endif
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
