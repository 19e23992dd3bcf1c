#include "cpu/threads/lent_pool.h"

#include <atomic>
#include <exception>
#include <new>

#include "backend/failure.h"
#include "cpu/threads/spin.h"

namespace sluice::cpu {

// What the pool is given as `data`. It is on the heap, because a pool that has thrown may still run
// a queued task at any later time.
struct LentPool::Dispatch {
  // A sluice_task. It counts itself before it reads `abandoned`, and Abandon sets that before it
  // reads the count. So either the task sees the flag, or Abandon waits for the task.
  static void RunTask(void* self, int32_t index) {
    Dispatch& dispatch = *static_cast<Dispatch*>(self);
    ++dispatch.running;
    if (!dispatch.abandoned) {
      dispatch.started.store(true, std::memory_order_relaxed);
      dispatch.task(dispatch.data, index);
    }
    --dispatch.running;
  }

  sluice_task task = nullptr;
  void* data = nullptr;
  std::atomic<int32_t> running{0};
  std::atomic<bool> started{false};
  std::atomic<bool> abandoned{false};
  Dispatch* next_abandoned = nullptr;
};

LentPool::LentPool(sluice_parallel_for parallel_for, void* pool)
    : parallel_for_(parallel_for), pool_(pool), dispatch_(std::make_unique<Dispatch>()) {}

LentPool::~LentPool() = default;

bool LentPool::Abandon() {
  // Nothing says when the pool is done with it, so it is never freed: 32 bytes for each failure.
  // The list is there so that leak checkers see that as intended.
  static std::atomic<Dispatch*> all_abandoned{nullptr};
  Dispatch* dispatch = dispatch_.release();
  dispatch->next_abandoned = all_abandoned.exchange(dispatch);

  dispatch->abandoned = true;
  SpinUntil([&] { return dispatch->running == 0; });
  return dispatch->started;
}

void LentPool::Run(int32_t count, sluice_task task, void* data) {
  if (dispatch_ == nullptr) dispatch_ = std::make_unique<Dispatch>();
  dispatch_->task = task;
  dispatch_->data = data;
  dispatch_->started.store(false, std::memory_order_relaxed);
  // SLUICE_DEVICE_ERROR is the one status that does not promise an untouched output.
  try {
    parallel_for_(pool_, count, Dispatch::RunTask, dispatch_.get());
  } catch (const std::bad_alloc& error) {
    const bool started = Abandon();
    if (!started) throw;
    Fail(SLUICE_DEVICE_ERROR, "parallel_for threw: %s", error.what());
  } catch (const std::exception& error) {
    Abandon();
    Fail(SLUICE_DEVICE_ERROR, "parallel_for threw: %s", error.what());
  } catch (...) {
    Abandon();
    throw;
  }
}

}  // namespace sluice::cpu
