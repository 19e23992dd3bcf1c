// How threads share a call. All use of OpenMP's threads, or a host's, is behind Team::Run.
#ifndef SLUICE_CPU_TEAM_H_
#define SLUICE_CPU_TEAM_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "sluice/sluice.h"

namespace sluice::cpu {

// The tasks of all phases of a call, numbered in order.
struct TaskCounters {
  alignas(64) std::atomic<size_t> claimed{0};
  alignas(64) std::atomic<size_t> finished{0};
};

// One thread's part in a call. Every worker goes through the same phases, and takes the next task
// whenever it is free. A phase waits for the tasks of the one before, never for a thread: so a slow
// or late thread holds nobody up, and any number of workers finishes the call.
class Worker {
 public:
  Worker(size_t index, TaskCounters& counters)
      : index_(index), counters_(counters), ticket_(Claim()) {}

  // Less than Team::size().
  size_t index() const { return index_; }

  // Between them, the workers call task(i) once for each i < count.
  template <class Task>
  void Phase(size_t count, const Task& task) {
    const size_t end = begin_ + count;
    if (ticket_ < end) AwaitEarlierPhases();
    while (ticket_ < end) {
      task(ticket_ - begin_);
      counters_.finished.fetch_add(1, std::memory_order_release);
      ticket_ = next_ != 0 ? std::exchange(next_, 0) : Claim();
    }
    begin_ = end;
  }

  // For a task to call: claims this worker's next task now, and returns its index, which may be
  // past the phase's last.
  size_t ClaimNext() {
    next_ = Claim();
    return next_ - begin_;
  }

 private:
  size_t Claim() { return counters_.claimed.fetch_add(1, std::memory_order_relaxed); }
  void AwaitEarlierPhases() const;

  size_t index_;
  TaskCounters& counters_;
  size_t ticket_;
  size_t next_ = 0;  // if claimed early
  size_t begin_ = 0;
};

class Team {
 public:
  explicit Team(const sluice_context_options& options);

  size_t size() const { return size_; }

  // The whole team if there is enough work, else the caller alone. Nothing in between: libgomp ends
  // the threads that a smaller team leaves out, and must then start them again.
  Team If(bool enough_work) const {
    Team team = *this;
    if (!enough_work) team.size_ = 1;
    return team;
  }

  // Has OpenMP start the calling thread's workers now, which allocates.
  void Start() const {
    Team sure = *this;
    sure.default_size_ = false;
    sure.Run([](Worker& /*worker*/) {});
  }

  // Calls body(worker) on up to size() threads, which adopt the caller's floating-point modes.
  // `body` must not throw.
  template <class Body>
  void Run(const Body& body) const {
    Run([](const void* erased, Worker& worker) { (*static_cast<const Body*>(erased))(worker); },
        &body);
  }

 private:
  void Run(void (*call)(const void* body, Worker& worker), const void* body) const;

  size_t size_;
  bool default_size_;
  sluice_parallel_for parallel_for_;
  void* pool_;
  int fork_depth_;  // of the process that has this team's threads
};

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_TEAM_H_
