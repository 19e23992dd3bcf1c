// A thread pool that the host lends, and what happens when it fails.
#ifndef SLUICE_CPU_THREADS_LENT_POOL_H_
#define SLUICE_CPU_THREADS_LENT_POOL_H_

#include <cstdint>
#include <memory>

#include "cpu/threads/forks.h"
#include "sluice/sluice.h"

namespace sluice::cpu {

class LentPool {
 public:
  LentPool(sluice_parallel_for parallel_for, void* pool);
  LentPool(const LentPool&) = delete;
  LentPool& operator=(const LentPool&) = delete;
  ~LentPool();

  // Whether it was lent in an ancestor of this process, which kept the pool's threads.
  bool LostInFork() const { return fork_depth_ != ForkDepth(); }

  // Has the pool call task(data, i) for each i < count. If the pool throws, or the calling thread
  // is cancelled, this first waits for the tasks that are running, and disarms those still queued.
  // So `data` is never used after Run has ended, however it ends.
  void Run(int32_t count, sluice_task task, void* data);

 private:
  struct Dispatch;

  // Returns whether any task had started.
  bool Abandon();

  sluice_parallel_for parallel_for_;
  void* pool_;
  int fork_depth_ = ForkDepth();
  std::unique_ptr<Dispatch> dispatch_;
};

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_THREADS_LENT_POOL_H_
