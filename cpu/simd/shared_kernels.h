// avx3_zen4 adds only bf16 instructions to avx3_dl. Where both are built, a file whose kernels use
// none of those gives it avx3_dl's, which saves a sixth of that file's time to compile.
#ifndef SLUICE_CPU_SIMD_SHARED_KERNELS_H_
#define SLUICE_CPU_SIMD_SHARED_KERNELS_H_

// foreach_target.h compiles avx3_dl first, unless it is the static target.
#define SLUICE_SHARES_AVX3_DL_KERNELS                              \
  (HWY_TARGET == HWY_AVX3_ZEN4 && (HWY_TARGETS & HWY_AVX3_DL) && \
   HWY_STATIC_TARGET != HWY_AVX3_DL)

#endif  // SLUICE_CPU_SIMD_SHARED_KERNELS_H_
