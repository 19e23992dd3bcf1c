#include "cpu/threads/team.h"

#include <algorithm>
#include <cfenv>

#include "cpu/cpu.h"
#include "cpu/threads/cgroup.h"
#include "cpu/threads/forks.h"
#include "cpu/threads/openmp.h"

namespace sluice::cpu {
namespace {

int32_t TeamSize(const sluice_context_options& options) {
  if (options.threads == 0) {
    return WithinCgroupQuota(std::min({OpenMpDefaultThreads(), OpenMpThreadLimit(), kMaxThreads}));
  }
  const bool lent = options.parallel_for != nullptr;
  return lent ? options.threads : std::min(options.threads, OpenMpThreadLimit());
}

// A try-lock on the machine's cores, so that only one team of the default size runs at a time.
//
// The lock records the fork depth of its holder. So a child does not inherit it from a thread that
// was in a call when the parent forked, and that would never release it.
class MachineLock {
 public:
  MachineLock() = default;
  MachineLock(const MachineLock&) = delete;
  MachineLock& operator=(const MachineLock&) = delete;
  ~MachineLock() {
    if (held_) holder_depth_ = kFree;
  }

  bool TryLock() {
    held_ = holder_depth_.exchange(ForkDepth()) != ForkDepth();
    return held_;
  }

 private:
  static constexpr int kFree = -1;
  static inline std::atomic<int> holder_depth_{kFree};

  bool held_ = false;
};

// What the threads of one call share.
struct Job {
  // A sluice_task.
  static void RunWorker(void* data, int32_t index) {
    Job& job = *static_cast<Job*>(data);
    std::fenv_t own_modes;
    std::fegetenv(&own_modes);
    std::fesetenv(&job.caller_modes);
    Worker worker(index, job.counters);
    job.call(job.body, worker);
    std::fesetenv(&own_modes);
  }

  TaskCounters counters;
  void (*call)(const void* body, Worker& worker);
  const void* body;
  std::fenv_t caller_modes;
};

}  // namespace

Team::Team(const sluice_context_options& options)
    : size_(TeamSize(options)), fills_machine_(options.threads == 0) {
  if (options.parallel_for != nullptr) {
    pool_ = std::make_shared<LentPool>(options.parallel_for, options.pool);
  }
}

const char* Team::Warning() const {
  if (size_ == 1) return nullptr;
  if (pool_ != nullptr) {
    return pool_->LostInFork() ? "the lent pool's threads were lost in a fork, so calls run on one "
                                 "thread; lend a new pool to a new context"
                               : nullptr;
  }
  if (!MayHaveLostOpenMpWorkers()) return nullptr;
  return "this forked process may have lost OpenMP's threads, so Sluice starts its own, which "
         "compete with any that the host uses; to share them, first use OpenMP after the fork and "
         "after loading Sluice";
}

void Team::Run(void (*call)(const void* body, Worker& worker), const void* body) const {
  Job job{{}, call, body, {}};
  const auto threads = static_cast<int32_t>(size());
  MachineLock machine;
  bool alone = threads == 1;
  if (!alone && pool_ == nullptr) {
    // Either would put more threads on the cores than there are cores.
    alone = InOpenMpRegion() || (fills_machine_ && !machine.TryLock());
  }
  if (alone) {
    Worker worker(0, job.counters);
    return call(body, worker);
  }

  std::fegetenv(&job.caller_modes);
  if (pool_ != nullptr) return pool_->Run(threads, Job::RunWorker, &job);
  RunOnOpenMp(threads, Job::RunWorker, &job);
}

}  // namespace sluice::cpu
