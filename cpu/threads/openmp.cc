#include "cpu/threads/openmp.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "backend/failure.h"
#include "cpu/threads/forks.h"
#include "cpu/threads/spin.h"

namespace sluice::cpu {
namespace {

struct Region {
  void Run() const {
#pragma omp parallel num_threads(threads)
    task(data, first_index + omp_get_thread_num());
  }

  int32_t threads;
  int32_t first_index;
  sluice_task task;
  void* data;
};

// Opens parallel regions on behalf of a thread whose own OpenMP workers were lost in a fork. The
// proxy is a new thread, so OpenMP starts new workers for it. Like them, it is never stopped.
class ProxyThread {
 public:
  // Only the one thread that survived the fork calls this, so it needs no lock.
  static ProxyThread& Get() {
    static ProxyThread* proxy = nullptr;
    if (proxy == nullptr || proxy->fork_depth_ != ForkDepth()) {
      auto fresh = std::make_unique<ProxyThread>();
      fresh->ancestor_ = proxy;
      try {
        std::thread(&ProxyThread::Serve, fresh.get()).detach();
      } catch (const std::system_error& error) {
        Fail(SLUICE_OUT_OF_MEMORY, "cannot start a thread: %s", error.what());
      }
      proxy = fresh.release();
    }
    return *proxy;
  }

  // `region` must live until Finish returns.
  void Offer(const Region& region) {
    busy_ = true;
    {
      const std::lock_guard<std::mutex> lock(mutex_);
      offered_ = &region;
    }
    wake_.notify_one();
  }

  // Withdraws the region if the proxy has not yet taken it, and else waits for its end. The host's
  // own OpenMP workers may be spinning on every other core, and delay the proxy by milliseconds.
  // The first region of each size is never withdrawn, as it starts the workers.
  void Finish(const Region& region) {
    const bool workers_exist = std::exchange(last_threads_, region.threads) == region.threads;
    if (workers_exist && offered_.exchange(nullptr) != nullptr) return;
    SpinUntil([&] { return !busy_; });
  }

 private:
  void Serve() {
    for (;;) {
      {
        std::unique_lock<std::mutex> lock(mutex_);
        wake_.wait(lock, [&] { return offered_ != nullptr; });
      }
      if (const Region* region = offered_.exchange(nullptr)) {
        region->Run();
        busy_ = false;
      }
    }
  }

  const int fork_depth_ = ForkDepth();
  // The parent process's proxy. It cannot be destroyed here, as its thread may have been waiting.
  ProxyThread* ancestor_ = nullptr;
  int32_t last_threads_ = 0;
  std::atomic<const Region*> offered_{nullptr};
  std::atomic<bool> busy_{false};  // the last region offered has not run to its end
  std::mutex mutex_;
  std::condition_variable wake_;
};

}  // namespace

int32_t OpenMpDefaultThreads() { return std::min(omp_get_max_threads(), omp_get_num_procs()); }

int32_t OpenMpThreadLimit() { return omp_get_thread_limit(); }

bool InOpenMpRegion() { return omp_in_parallel() != 0; }

void RunOnOpenMp(int32_t threads, sluice_task task, void* data) {
  if (!MayHaveLostOpenMpWorkers()) return Region{threads, 0, task, data}.Run();

  ProxyThread& proxy = ProxyThread::Get();
  const Region others{threads - 1, 1, task, data};
  proxy.Offer(others);
  task(data, 0);
  proxy.Finish(others);
}

}  // namespace sluice::cpu
