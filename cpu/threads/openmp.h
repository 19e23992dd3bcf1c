// OpenMP's threads, in a way that also works in a forked child.
#ifndef SLUICE_CPU_THREADS_OPENMP_H_
#define SLUICE_CPU_THREADS_OPENMP_H_

#include <cstdint>

#include "sluice/sluice.h"

namespace sluice::cpu {

// The least of OMP_NUM_THREADS and the cores in the affinity mask.
int32_t OpenMpDefaultThreads();

// OMP_THREAD_LIMIT.
int32_t OpenMpThreadLimit();

bool InOpenMpRegion();

// Whether a parallel region opened by the calling thread might hang after a fork.
//
// libgomp keeps a pool for each thread that opens regions, and ignores forks. So this is true only
// for the thread that survived a fork, and only if it may have used OpenMP before that.
bool MayHaveLostOpenMpWorkers();

// Calls task(data, 0) on the calling thread, and task(data, i) on up to `threads` - 1 others, and
// waits for them. Any of the others may be left out, so task 0 must be able to do all the work.
// `threads` is at least 2. `task` must not throw.
void RunOnOpenMp(int32_t threads, sluice_task task, void* data);

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_THREADS_OPENMP_H_
