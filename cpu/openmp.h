// OpenMP's threads, in a way that also works in a forked child.
#ifndef SLUICE_CPU_OPENMP_H_
#define SLUICE_CPU_OPENMP_H_

#include <cstdint>

#include "sluice/sluice.h"

namespace sluice::cpu {

// Calls task(data, i) on each of up to `threads` threads, with i counting from 0 on the caller, and
// waits for them. `threads` is at least 2, though OpenMP may grant fewer. `task` must not throw.
void RunOnOpenMp(int32_t threads, sluice_task task, void* data);

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_OPENMP_H_
