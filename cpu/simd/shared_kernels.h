// A later AVX-512 target often adds no instruction that a file's kernels use. The file then gives
// it an earlier target's kernels, which takes a sixth off the time to compile Sluice.
#ifndef SLUICE_CPU_SIMD_SHARED_KERNELS_H_
#define SLUICE_CPU_SIMD_SHARED_KERNELS_H_

// Whether one of `targets` is being compiled, and can use the kernels of `earlier`.
// foreach_target.h has compiled those already, unless that is the static target.
#define SLUICE_SHARES_KERNELS(targets, earlier)                       \
  ((HWY_TARGET & (targets)) != 0 && (HWY_TARGETS & (earlier)) != 0 && \
   HWY_STATIC_TARGET != (earlier))

#endif  // SLUICE_CPU_SIMD_SHARED_KERNELS_H_
