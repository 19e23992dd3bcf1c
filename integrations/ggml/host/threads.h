// Lends the threads of a stock CPU backend to Sluice. A pool of Sluice's own would fight them for
// the cores, since they spin between graphs.
//
// A region runs on the stock backend, as a graph of one custom node, so ggml gives its threads
// their priority and affinity. That costs more than a bare region. So if a graph needs several, and
// ggml has OpenMP, those after the first are opened in that runtime directly.
#ifndef SLUICE_INTEGRATIONS_GGML_HOST_THREADS_H_
#define SLUICE_INTEGRATIONS_GGML_HOST_THREADS_H_

#include <cstdint>

#include "integrations/ggml/host/cpu_settings.h"
#include "integrations/ggml/host/slots.h"
#include "sluice/sluice.h"

namespace sluice::ggml {

// The entry to the OpenMP runtime that ggml's CPU backend calls. LLVM's and Intel's have GNU's too.
struct OpenMp {
  static OpenMp OfGgml();
  explicit operator bool() const { return parallel != nullptr && thread_number != nullptr; }

  void (*parallel)(void (*body)(void*), void* data, unsigned threads, unsigned flags) = nullptr;
  int (*thread_number)() = nullptr;
};

class HostThreads {
 public:
  // `compute` is the stock backend's own.
  HostThreads(Backend* backend, ComputeFunction compute);
  HostThreads(const HostThreads&) = delete;
  HostThreads& operator=(const HostThreads&) = delete;
  ~HostThreads() = default;

  // A sluice_parallel_for, whose pool is a HostThreads. Sluice's calls finish with any number of
  // their tasks, so this runs one on each thread that it is granted.
  static void ParallelFor(void* self, int32_t count, sluice_task task, void* data);

  bool has_openmp() const { return static_cast<bool>(openmp_); }

  // Call this before each graph.
  void StartGraph() { has_run_node_ = false; }

  // Whether the abort callback has asked to stop since this was last called. ggml calls it after
  // the custom node too.
  bool TakeAbort();

 private:
  void RunAsNode();

  OpenMp openmp_ = OpenMp::OfGgml();
  Backend* backend_;
  ComputeFunction compute_;
  Owned<Arena> arena_ = SmallArena();
  Graph* graph_;
  int32_t count_ = 0;
  sluice_task task_ = nullptr;
  void* data_ = nullptr;
  bool aborted_ = false;
  bool has_run_node_ = false;
};

// Throws if ScopedThreadPool cannot work.
void CheckThreadPools();

// Without OpenMP, a backend that was given no thread pool starts threads for each graph, and ends
// them. Sluice cuts a graph into many. So while this lives, such a backend has one pool for all.
class ScopedThreadPool {
 public:
  ScopedThreadPool(Backend* backend, const CpuSettings& settings);
  ScopedThreadPool(const ScopedThreadPool&) = delete;
  ScopedThreadPool& operator=(const ScopedThreadPool&) = delete;
  ~ScopedThreadPool();

 private:
  Backend* backend_;
  ThreadPool* pool_ = nullptr;
};

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_HOST_THREADS_H_
