// The contract of the kernels that scale a layer's tiny inputs up, and its results back down.
// cpu/row_scaling.h says why.
#ifndef SLUICE_CPU_CONTRACTS_SCALING_H_
#define SLUICE_CPU_CONTRACTS_SCALING_H_

#include <cstddef>

namespace sluice::cpu {

struct Magnitudes {
  bool any_tiny = false;   // not zero, and below 2^-100
  bool any_large = false;  // 2^32 or more, or NaN: scaling such a row up could overflow
};

// `count` may be any number. No kernel does floating-point arithmetic on a subnormal, and each
// handles subnormals as IEEE 754 does even if the CPU is set to flush them.
struct ScalingKernels {
  Magnitudes (*measure)(const float* values, size_t count);
  void (*scale_up)(float* values, size_t count);    // times 2^64
  void (*scale_down)(float* values, size_t count);  // times 2^-64
};

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_CONTRACTS_SCALING_H_
