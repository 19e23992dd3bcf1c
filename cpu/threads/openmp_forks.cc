// Whether a fork may have cost this thread its OpenMP workers.

#include <omp.h>

#include "backend/system.h"
#include "cpu/threads/openmp.h"

namespace sluice::cpu {
namespace {

#ifdef KMP_VERSION_MAJOR
// LLVM's OpenMP starts afresh in a child, so no earlier use counts.
bool ThreadMayHaveUsedOpenMp() { return false; }
#else
// OpenMP has no way to ask whether a thread has a pool. But libgomp keeps its pointer to the pool
// in thread-local storage, which starts as all zeros. While the whole block is still zero, the
// thread has none. This needs no knowledge of the block's layout. A process may have several copies
// of libgomp, and ours is the one that holds our OpenMP functions.
const ThreadStorage kLibgompStorage(reinterpret_cast<void*>(&omp_get_thread_num), "libgomp");

bool ThreadMayHaveUsedOpenMp() { return !kLibgompStorage.IsZero(); }
#endif

// The library may be loaded only after a fork, as when a Python worker imports it, so that the
// handlers below never ran. Only the main thread itself can show that it has not used OpenMP.
const bool kMainThreadSuspectAtLoad =
    MayBeForkedChild() && (!IsMainThread() || ThreadMayHaveUsedOpenMp());

thread_local bool may_have_lost_workers = kMainThreadSuspectAtLoad && IsMainThread();
thread_local bool used_openmp_before_fork = false;

void BeforeFork() { used_openmp_before_fork = ThreadMayHaveUsedOpenMp(); }

void InChild() { may_have_lost_workers = used_openmp_before_fork; }

[[maybe_unused]] const bool kHandlers = OnFork(BeforeFork, InChild);

}  // namespace

bool MayHaveLostOpenMpWorkers() { return may_have_lost_workers; }

}  // namespace sluice::cpu
