// openmp.h for llama.cpp's backend, which is preloaded into any process and so brings no OpenMP
// runtime. A context there has one thread, unless it is lent a pool.

#include "cpu/threads/openmp.h"

namespace sluice::cpu {

int32_t OpenMpDefaultThreads() { return 1; }

int32_t OpenMpThreadLimit() { return 1; }

bool InOpenMpRegion() { return false; }

bool MayHaveLostOpenMpWorkers() { return false; }

void RunOnOpenMp(int32_t /*threads*/, sluice_task task, void* data) { task(data, 0); }

}  // namespace sluice::cpu
