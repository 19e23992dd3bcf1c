// The backend list, and the choice of one by name.
#ifndef SLUICE_DISPATCH_BACKENDS_H_
#define SLUICE_DISPATCH_BACKENDS_H_

#include <cstddef>

#include "backend/backend.h"

namespace sluice {

struct Choice {
  bool automatic;
  size_t cpu_target;  // an index for cpu::TargetName
  int device;         // kOnCpu unless a GPU was named
};

// `name` is sluice_context_options::backend. Only a CUDA name, or a wrong one, starts CUDA.
Choice ChooseBackend(const char* name);

// "cuda:N". One device always gives the same pointer.
const char* GpuName(int device);

// The first GPU that Sluice can run on, or kOnCpu.
int FirstUsableGpu();

}  // namespace sluice

#endif  // SLUICE_DISPATCH_BACKENDS_H_
