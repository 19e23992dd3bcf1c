// One constant table of kernels for each Highway target. A context holds one of them, so the
// instruction set belongs to the context and not to the process.
#ifndef SLUICE_CPU_TARGETS_H_
#define SLUICE_CPU_TARGETS_H_

#include <cstddef>

#include "cpu/kernels.h"

namespace sluice::cpu {

struct Target : Geometry {
  char name[24];
  // These are indexed by FloatIndex.
  const MapKernels* maps;
  const SoftmaxKernel* softmaxes;
  const Format* formats;
};

// `index` is less than TargetCount().
const Target& GetTarget(size_t index);

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_TARGETS_H_
