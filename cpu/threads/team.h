// The threads that share a parallel region: OpenMP's, or a pool that the host lends.
#ifndef SLUICE_CPU_THREADS_TEAM_H_
#define SLUICE_CPU_THREADS_TEAM_H_

#include <cstddef>
#include <memory>
#include <vector>

#include "cpu/threads/lent_pool.h"
#include "cpu/threads/worker.h"
#include "sluice/sluice.h"

namespace sluice::cpu {

class Team {
 public:
  explicit Team(const sluice_context_options& options);

  // How many threads share a call in this process. It does not change during a call.
  size_t size() const { return pool_ != nullptr && pool_->LostInFork() ? 1 : ranges_.size(); }

  bool IsLent() const { return pool_ != nullptr; }

  // For sluice_context_warning: why calls from this thread may be slow, or null.
  const char* Warning() const;

  // Starts the threads now, so that a later Run from this thread allocates nothing.
  void Start() const;

  // Calls body(worker) on up to `workers` threads, which adopt the caller's floating-point modes.
  // That is 1 or size(), and nothing in between: libgomp ends the threads that a smaller team
  // leaves out, and must then start them again. `body` must not throw. Run throws if a
  // Worker::Check or the threads fail, but never while `body` is running. Returns how many times
  // the workers met.
  template <class Body>
  size_t Run(size_t workers, const Body& body) const {
    const auto call = [](const void* erased, Worker& worker) {
      (*static_cast<const Body*>(erased))(worker);
    };
    return Run(workers, fills_machine_, call, &body);
  }

 private:
  size_t Run(size_t workers, bool yields, void (*call)(const void* body, Worker& worker),
             const void* body) const;

  mutable std::vector<TaskRange> ranges_;  // one for each thread
  bool fills_machine_;                     // it has the default size: a thread for every core
  std::unique_ptr<LentPool> pool_;         // null for OpenMP
};

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_THREADS_TEAM_H_
