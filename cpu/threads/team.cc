#include "cpu/threads/team.h"

#include <algorithm>

#include "cpu/cpu.h"
#include "cpu/float_modes.h"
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
  void Run(size_t index) const {
    Worker worker(index, region);
    call(body, worker);
  }

  // A sluice_task.
  static void RunWorker(void* data, int32_t index) {
    Job& job = *static_cast<Job*>(data);
    const FloatModes own_modes;
    job.caller_modes.Apply();
    job.Run(index);
    own_modes.Apply();
  }

  Region& region;
  void (*call)(const void* body, Worker& worker);
  const void* body;
  FloatModes caller_modes;
};

}  // namespace

Team::Team(const sluice_context_options& options)
    : ranges_(TeamSize(options)), fills_machine_(options.threads == 0) {
  if (options.parallel_for != nullptr) {
    pool_ = std::make_unique<LentPool>(options.parallel_for, options.pool);
  }
}

const char* Team::Warning() const {
  if (ranges_.size() == 1) return nullptr;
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

void Team::Start() const {
  // Even if another team that fills the machine is running.
  Run(
      size(), /*yields=*/false, [](const void* /*body*/, Worker& /*worker*/) {}, nullptr);
}

size_t Team::Run(size_t workers, bool yields, void (*call)(const void* body, Worker& worker),
                 const void* body) const {
  MachineLock machine;
  // Either would put more threads on the cores than there are cores.
  if (workers > 1 && pool_ == nullptr && (InOpenMpRegion() || (yields && !machine.TryLock()))) {
    workers = 1;
  }
  Region region(ranges_.data(), workers);
  Job job{region, call, body, {}};
  if (workers == 1) {
    job.Run(0);
  } else {
    for (TaskRange& range : ranges_) range.word.store(0, std::memory_order_relaxed);
    const auto threads = static_cast<int32_t>(workers);
    pool_ != nullptr ? pool_->Run(threads, Job::RunWorker, &job)
                     : RunOnOpenMp(threads, Job::RunWorker, &job);
  }
  if (region.failure) throw Failure(*region.failure);
  return region.meetings;
}

}  // namespace sluice::cpu
