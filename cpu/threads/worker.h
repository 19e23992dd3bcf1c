// Dynamic scheduling of a call's tasks, in phases, without barriers.
//
// The tasks of all phases are numbered in one sequence, and a free thread claims the next number:
//
//   task number    0 1 2 | 3 4 5 6 7 | 8 9
//   phase            0   |     1     |  2
//
// A task of phase 1 may start once 3 tasks have finished, and one of phase 2 once 8 have. So a
// phase waits for tasks, never for threads. A thread that starts late holds nobody up, and any
// number of workers completes the call, even one.
#ifndef SLUICE_CPU_THREADS_WORKER_H_
#define SLUICE_CPU_THREADS_WORKER_H_

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "cpu/threads/spin.h"

namespace sluice::cpu {

// Shared by the workers of one call. Each counter has a cache line to itself.
struct TaskCounters {
  alignas(64) std::atomic<size_t> claimed{0};
  alignas(64) std::atomic<size_t> finished{0};
};

// One thread's part in a call. Every worker of a call must go through the same phases.
class Worker {
 public:
  Worker(size_t index, TaskCounters& counters) : index_(index), counters_(counters) {}
  // A copy would run the claimed task a second time.
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  // Less than Team::size().
  size_t index() const { return index_; }

  // Between them, the workers call task(i) once for each i < count, after all tasks of earlier
  // phases have finished.
  template <class Task>
  void Phase(size_t count, const Task& task) {
    if (ClaimNext() < count) {
      SpinUntil([&] { return counters_.finished.load(std::memory_order_acquire) >= phase_begin_; });
    }
    for (size_t i; (i = ClaimNext()) < count;) {
      next_ = kUnclaimed;  // the only place that gives up a claim, and it runs the task
      task(i);
      counters_.finished.fetch_add(1, std::memory_order_release);
    }
    phase_begin_ += count;
  }

  // The index of the task that this worker will run next, which it claims now if it has not yet.
  // A task may call this, any number of times, to prefetch for its successor. An index past the
  // phase's last belongs to a later phase.
  size_t ClaimNext() {
    if (next_ == kUnclaimed) next_ = counters_.claimed.fetch_add(1, std::memory_order_relaxed);
    return next_ - phase_begin_;
  }

 private:
  static constexpr size_t kUnclaimed = SIZE_MAX;

  size_t index_;
  TaskCounters& counters_;
  size_t next_ = kUnclaimed;  // the number of a task that is claimed, but not started
  size_t phase_begin_ = 0;    // the number of the current phase's first task
};

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_THREADS_WORKER_H_
