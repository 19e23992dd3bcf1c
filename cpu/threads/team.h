// The threads that share a call: OpenMP's, or a pool that the host lends. Every parallel call goes
// through Team::Run.
#ifndef SLUICE_CPU_THREADS_TEAM_H_
#define SLUICE_CPU_THREADS_TEAM_H_

#include <cstddef>
#include <memory>

#include "cpu/threads/lent_pool.h"
#include "cpu/threads/worker.h"
#include "sluice/sluice.h"

namespace sluice::cpu {

// Copies are cheap, and refer to the same threads.
class Team {
 public:
  explicit Team(const sluice_context_options& options);

  // How many threads share a call in this process. It does not change during a call.
  size_t size() const { return pool_ != nullptr && pool_->LostInFork() ? 1 : size_; }

  // For sluice_context_warning: why calls from this thread may be slow, or null.
  const char* Warning() const;

  // The whole team if there is enough work, else the caller alone. Nothing in between: libgomp ends
  // the threads that a smaller team leaves out, and must then start them again.
  Team If(bool enough_work) const {
    Team team = *this;
    if (!enough_work) team.size_ = 1;
    return team;
  }

  // Starts the threads now, so that a later Run from this thread allocates nothing.
  void Start() const {
    Team team = *this;
    team.fills_machine_ = false;  // even if another such team is running
    team.Run([](Worker& /*worker*/) {});
  }

  // Calls body(worker) on up to size() threads, which adopt the caller's floating-point modes.
  // `body` must not throw. Run throws if the threads fail it, but never while `body` is running.
  template <class Body>
  void Run(const Body& body) const {
    Run([](const void* erased, Worker& worker) { (*static_cast<const Body*>(erased))(worker); },
        &body);
  }

 private:
  void Run(void (*call)(const void* body, Worker& worker), const void* body) const;

  size_t size_;
  bool fills_machine_;              // it has the default size: a thread for every core
  std::shared_ptr<LentPool> pool_;  // null for OpenMP
};

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_THREADS_TEAM_H_
