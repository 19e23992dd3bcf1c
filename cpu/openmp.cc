#include "cpu/openmp.h"

#include <omp.h>

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>

#include "backend/failure.h"
#include "cpu/forks.h"
#include "cpu/spin.h"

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

  // `region` must live until Wait returns.
  void Start(const Region& region) {
    const std::lock_guard<std::mutex> lock(mutex_);
    region_ = &region;
    wake_.notify_one();
  }

  void Wait() const {
    SpinUntil([&] { return region_ == nullptr; });
  }

 private:
  void Serve() {
    // Calls come in quick succession, and waking from sleep takes longer than a small one.
    constexpr int kYieldsBeforeSleep = 1000;
    for (;;) {
      for (int i = 0; i < kYieldsBeforeSleep && region_ == nullptr; ++i) std::this_thread::yield();
      if (region_ == nullptr) {
        std::unique_lock<std::mutex> lock(mutex_);
        wake_.wait(lock, [&] { return region_ != nullptr; });
      }
      region_.load()->Run();
      region_ = nullptr;
    }
  }

  const int fork_depth_ = ForkDepth();
  // The parent process's proxy. It cannot be destroyed here, as its thread may have been waiting.
  ProxyThread* ancestor_ = nullptr;
  std::atomic<const Region*> region_{nullptr};
  std::mutex mutex_;
  std::condition_variable wake_;
};

}  // namespace

void RunOnOpenMp(int32_t threads, sluice_task task, void* data) {
  if (!MayHaveLostOpenMpWorkers()) return Region{threads, 0, task, data}.Run();

  ProxyThread& proxy = ProxyThread::Get();
  const Region others{threads - 1, 1, task, data};
  proxy.Start(others);
  task(data, 0);
  proxy.Wait();
}

}  // namespace sluice::cpu
