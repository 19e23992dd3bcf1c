// The table of attention's kernels, which are in cpu/simd/attention/.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/attention.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include <hwy/highway.h>

#include "cpu/contracts/attention.h"
#include "cpu/simd/attention/few-inl.h"
#include "cpu/simd/attention/many-inl.h"
#include "cpu/simd/shared_kernels.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

#if SLUICE_SHARES_KERNELS(HWY_AVX3_ZEN4, HWY_AVX3_DL)
extern constexpr AttentionKernels kAttention = N_AVX3_DL::kAttention;
#else
extern constexpr AttentionKernels kAttention = {FewQueries::Run, Classify, ManyQueries::Run, Merge};
#endif

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
