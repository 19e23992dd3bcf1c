// Stops a build of Sluice's kernels under flags that let the compiler change floating-point
// results. They delete the handling of NaN and infinity, and fold (x + c) - c, which rounds x to an
// integer, into x. sluice.h and sluice.hpp do not include this, and work under any flags.
#ifndef SLUICE_STRICT_MATH_H_
#define SLUICE_STRICT_MATH_H_

#if defined(__FAST_MATH__)
#error "Sluice's kernels give wrong results under -Ofast or -ffast-math; build this file with -O3"
#elif defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "Sluice's kernels give wrong results under -ffinite-math-only; build this file without it"
#elif defined(__ASSOCIATIVE_MATH__)
#error "Sluice's kernels give wrong results under -funsafe-math-optimizations or -fassociative-math"
#elif defined(__GCC_IEC_559) && __GCC_IEC_559 == 0
#error "Sluice's kernels need IEEE 754: drop -freciprocal-math, -fno-signed-zeros and their kin"
#elif defined(__USE_FAST_MATH__) && __USE_FAST_MATH__
#error "Sluice's kernels lose subnormals under --use_fast_math; build this file without it"
#elif defined(_M_FP_FAST)
#error "Sluice's kernels give wrong results under /fp:fast; build this file with /fp:precise"
#endif

#endif  // SLUICE_STRICT_MATH_H_
