// One constant table of kernels for each Highway target. A context holds one of them, so the
// instruction set belongs to the context and not to the process.
#ifndef SLUICE_CPU_TARGETS_H_
#define SLUICE_CPU_TARGETS_H_

#include <cstddef>

#include "cpu/contracts/attention.h"
#include "cpu/contracts/elementwise.h"
#include "cpu/contracts/matmul.h"
#include "cpu/contracts/recurrence.h"
#include "cpu/contracts/rows.h"
#include "cpu/contracts/scaling.h"
#include "cpu/contracts/softmax.h"

namespace sluice::cpu {

struct Target {
  // An attention panel is two vectors of rows wide, and a MapKernel takes two vectors a step.
  size_t panel_width() const { return 2 * lanes; }
  size_t map_step() const { return 2 * lanes; }

  size_t lanes;  // in an f32 vector, up to kMaxLanes
  char name[24];
  const MapKernels* maps;          // indexed by FloatIndex
  const SoftmaxKernel* softmaxes;  // likewise
  const RowKernels* rows;
  const RecurrenceKernels* recurrences;
  const ScalingKernels* scaling;
  const AttentionKernels* attention;
  KernelsOf* matmuls;
  CpuFeatures features;  // that its kernels may use
};

// `index` is less than TargetCount().
const Target& GetTarget(size_t index);

// If this CPU runs a better target than any that was built, a sentence that names both and says
// what to do. Otherwise null.
const char* MissingTargetWarning();

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_TARGETS_H_
