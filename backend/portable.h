// For scalar code that both the CPU and CUDA's kernels compile.
#ifndef SLUICE_BACKEND_PORTABLE_H_
#define SLUICE_BACKEND_PORTABLE_H_

#if defined(__CUDACC__)
#define SLUICE_PORTABLE __host__ __device__ __forceinline__
#else
#define SLUICE_PORTABLE inline
#endif

// CUDA keeps an array in registers only if every index is a constant.
#if defined(__CUDA_ARCH__)
#define SLUICE_UNROLL _Pragma("unroll")
#else
#define SLUICE_UNROLL
#endif

#endif  // SLUICE_BACKEND_PORTABLE_H_
