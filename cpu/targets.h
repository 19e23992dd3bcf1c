// One constant table of kernels for each Highway target. A context holds one of them, so the
// instruction set belongs to the context and not to the process.
#ifndef SLUICE_CPU_TARGETS_H_
#define SLUICE_CPU_TARGETS_H_

#include <cstddef>

#include "cpu/kernels.h"

namespace sluice::cpu {

struct Target {
  size_t pair;  // f32 lanes in two vectors: a panel's width, and a MapKernel's step
  char name[24];
  const MapKernels* maps;  // indexed by FloatIndex, as is the next
  const SoftmaxKernel* softmaxes;
  FormatTable* float_format;
  FormatTable* block_format;
};

// `index` is less than TargetCount().
const Target& GetTarget(size_t index);

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_TARGETS_H_
