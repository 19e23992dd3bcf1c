#include "cpu/team.h"

#include <hwy/cache_control.h>
#include <omp.h>

#include <algorithm>
#include <cfenv>
#include <thread>

#ifndef _WIN32
#include <pthread.h>
#endif

#include "cpu/cgroup.h"
#include "cpu/cpu.h"

namespace sluice::cpu {
namespace {

// A forked child has none of its parent's threads, but libgomp would wait for them for ever.
std::atomic<bool> in_forked_child{false};

#ifndef _WIN32
[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { in_forked_child.store(true); });
#endif

}  // namespace

int32_t DefaultThreads() {
  // These are OMP_NUM_THREADS, OMP_THREAD_LIMIT and the affinity mask.
  return WithinCgroupQuota(
      std::min({omp_get_max_threads(), omp_get_thread_limit(), omp_get_num_procs(), kMaxThreads}));
}

void Worker::AwaitEarlierPhases() const {
  // Most waits last microseconds. In a longer one, the awaited thread may need this core.
  constexpr int kSpinsBeforeYield = 1000;
  for (int spins = 0; counters_.finished.load(std::memory_order_acquire) < begin_;) {
    if (spins < kSpinsBeforeYield) {
      ++spins;
      hwy::Pause();
    } else {
      std::this_thread::yield();
    }
  }
}

void Team::Run(void (*call)(const void* body, Worker& worker), const void* body) const {
  TaskCounters counters;
  if (size_ == 1 || in_forked_child.load(std::memory_order_relaxed)) {
    Worker worker(0, counters);
    call(body, worker);
    return;
  }

  std::fenv_t callers;
  std::fegetenv(&callers);
#pragma omp parallel num_threads(static_cast <int>(size_))
  {
    std::fenv_t own;
    std::fegetenv(&own);
    std::fesetenv(&callers);
    Worker worker(omp_get_thread_num(), counters);
    call(body, worker);
    std::fesetenv(&own);
  }
}

}  // namespace sluice::cpu
