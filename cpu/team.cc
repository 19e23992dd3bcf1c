#include "cpu/team.h"

#include <hwy/cache_control.h>
#include <omp.h>

#include <algorithm>
#include <cfenv>
#include <thread>

#include "cpu/cgroup.h"
#include "cpu/cpu.h"
#include "cpu/forks.h"

namespace sluice::cpu {
namespace {

// These are OMP_NUM_THREADS, OMP_THREAD_LIMIT and the affinity mask.
int32_t DefaultThreads() {
  int threads = std::min({omp_get_max_threads(), omp_get_num_procs(), kMaxThreads});
#if _OPENMP >= 200805  // which MSVC's is not
  threads = std::min(threads, omp_get_thread_limit());
#endif
  return WithinCgroupQuota(threads);
}

// A team of the default size fills the machine, so only one of them runs at a time.
std::atomic<bool> machine_taken{false};

struct Job {
  // A sluice_task.
  static void Work(void* data, int32_t index) {
    Job& job = *static_cast<Job*>(data);
    std::fenv_t own;
    std::fegetenv(&own);
    std::fesetenv(&job.callers);
    Worker worker(index, job.counters);
    job.call(job.body, worker);
    std::fesetenv(&own);
  }

  TaskCounters counters;
  void (*call)(const void* body, Worker& worker);
  const void* body;
  std::fenv_t callers;
};

}  // namespace

Team::Team(const sluice_context_options& options)
    : size_(options.threads > 0 ? options.threads : DefaultThreads()),
      default_size_(options.threads == 0),
      parallel_for_(options.parallel_for),
      pool_(options.pool),
      fork_depth_(parallel_for_ != nullptr ? ForkDepth() : 0) {}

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
  Job job{{}, call, body, {}};
  const bool lent = parallel_for_ != nullptr;
  if (size_ == 1 || ForkDepth() != fork_depth_ ||
      (!lent && (omp_in_parallel() || (default_size_ && machine_taken.exchange(true))))) {
    Worker worker(0, job.counters);
    return call(body, worker);
  }

  std::fegetenv(&job.callers);
  if (lent) return parallel_for_(pool_, static_cast<int32_t>(size_), Job::Work, &job);
#pragma omp parallel num_threads(int(size_))
  Job::Work(&job, omp_get_thread_num());
  if (default_size_) machine_taken = false;
}

}  // namespace sluice::cpu
