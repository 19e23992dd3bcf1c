// This folder has the contracts between the kernels in cpu/simd/, which are compiled once for each
// Highway target, and the code in cpu/ that schedules them, which is compiled once. Kernels do not
// allocate, check arguments or start threads. This file has what all the contracts share.
#ifndef SLUICE_CPU_CONTRACTS_COMMON_H_
#define SLUICE_CPU_CONTRACTS_COMMON_H_

#include <cstddef>

#include "sluice/sluice.h"

namespace sluice::cpu {

// Kernels use at most this many f32 lanes of a vector, so that buffers can have a fixed size.
inline constexpr size_t kMaxLanes = 16;

inline constexpr size_t kCacheLine = 64;

// A table of kernels has entries for f32, f16 and bf16, in that order.
inline constexpr size_t kFloatTypes = 3;
constexpr size_t FloatIndex(sluice_dtype dtype) { return dtype == SLUICE_BF16 ? 2 : dtype; }

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_CONTRACTS_COMMON_H_
