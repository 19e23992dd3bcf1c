// Shares the tasks of a parallel region among its workers, a phase at a time.
//
// One worker at a time is the leader. It runs alone whatever is too small to share. At a phase of
// several tasks it calls a meeting, and each worker takes its own range of them from the front:
//
//   task     0 1 2 | 3 4 5 | 6 7 8         one that has finished its range
//   worker     0   |   1   |   2           steals from the back of another
//
// Whoever finishes a meeting's last task is the next leader. So a small step between two large ones
// costs no synchronisation, and a worker gets the same rows each time that a region is run again.
// A phase waits for tasks, never for threads: a worker that starts late holds nobody up, and any
// number of them completes the region, even one.
//
// A late worker passes over phases that are done, whose memory may be in other use by then. So what
// an earlier phase wrote may be read only in a task, or by the leader.
#ifndef SLUICE_CPU_THREADS_WORKER_H_
#define SLUICE_CPU_THREADS_WORKER_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>

#include "backend/failure.h"
#include "cpu/threads/tally.h"

namespace sluice::cpu {

// What is left of one worker's range. Only that worker touches the line, until another steals.
struct alignas(64) TaskRange {
  std::atomic<uint64_t> word{0};  // the phase, and how many were taken from each end
};

// Shared by the workers of one region. Each atomic has a cache line to itself.
struct Region {  // NOLINT(clang-analyzer-optin.performance.Padding)
  Region(TaskRange* all_ranges, size_t count) : ranges(all_ranges), workers(count) {}

  TaskRange* const ranges;
  const size_t workers;
  Tally* const tally = active_tally;
  alignas(64) std::atomic<uint64_t> meeting{0};  // the phase, and its count of tasks
  alignas(64) std::atomic<size_t> finished{0};   // of those tasks
  alignas(64) std::atomic<bool> has_leader{false};
  // Only the leader touches these.
  size_t meetings = 0;
  std::optional<Failure> failure;
};

// Memory that a worker will read first in a phase, and can fetch while it waits for that.
struct Upcoming {
  const std::byte* data = nullptr;
  size_t bytes = 0;
};

// One thread's part in a region. Every worker must go through the same phases.
class Worker {
 public:
  Worker(size_t index, Region& region)
      : index_(index),
        region_(region),
        leads_(region.workers == 1 || !region.has_leader.exchange(true)) {}
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() {
    if (leads_) region_.meeting.store(kRegionEnded, std::memory_order_release);
  }

  // Less than Region::workers.
  size_t index() const { return index_; }

  // The leader calls step(), after all earlier phases.
  template <class Step>
  void Alone(const Step& step) {
    if (leads_ && !region_.failure) step();
  }

  // The same, but if check() fails, no later task runs, and the region ends with that Failure.
  template <class Checks>
  void Check(const Checks& check) {
    try {
      Alone(check);
    } catch (const Failure& failure) {
      region_.failure = failure;
    }
  }

  // Between them, the workers call task(i) once for each i < count, after all earlier phases.
  // `count` is a number, or a function that only the leader calls, and that may read what they
  // wrote.
  template <class Count, class Task>
  void Phase(const Count& count, const Task& task, Upcoming upcoming = {}) {
    ++phase_;
    size_t tasks = 0;
    if constexpr (std::is_integral_v<Count>) {
      tasks = count;
      if (!leads_ && tasks <= 1) return;
    } else {
      Alone([&] { tasks = count(); });
    }
    const auto run = [](const void* erased, size_t i) { (*static_cast<const Task*>(erased))(i); };
    RunPhase(tasks, {run, &task}, upcoming);
  }

  // The first of this worker's own tasks, in a phase of that many.
  size_t FirstTaskOf(size_t count) const { return RangeStart(index_, count); }

  // Whether the task that is running will likely be followed by the next in number, for which it
  // may then prefetch.
  bool ContinuesInOrder() const { return task_ + 1 < own_end_; }

  // For tools/schedule: the running task or step reads that many values, starting there.
  void Note(size_t values, const void* start = nullptr) const {
    if (region_.tally != nullptr) region_.tally->Add(region_.meetings, owner_, values, start);
  }

 private:
  struct Task {
    void (*run)(const void* erased, size_t index);
    const void* erased;
  };
  class Meeting;

  static constexpr uint64_t kRegionEnded = UINT64_MAX;

  size_t RangeStart(size_t worker, size_t count) const {
    return (worker * count + region_.workers - 1) / region_.workers;
  }
  void RunPhase(size_t count, Task task, Upcoming upcoming);
  size_t AwaitMeeting(Upcoming upcoming) const;

  const size_t index_;
  Region& region_;
  bool leads_;
  uint32_t phase_ = 0;
  size_t task_ = 0;
  size_t own_end_ = 0;
  size_t owner_ = Tally::kLeader;  // of the running task
};

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_THREADS_WORKER_H_
