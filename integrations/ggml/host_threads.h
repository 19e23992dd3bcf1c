// Lends the threads of a stock CPU backend to Sluice.
//
// Where ggml and Sluice call one OpenMP runtime, they share its threads already. Any other ggml has
// workers of its own, which spin between graphs, and a second pool would fight them for the cores.
// There, each of Sluice's parallel regions runs on the stock backend, as a graph of one custom
// node.
#ifndef SLUICE_INTEGRATIONS_GGML_HOST_THREADS_H_
#define SLUICE_INTEGRATIONS_GGML_HOST_THREADS_H_

#include <ggml-cpp.h>

#include <cstdint>

#include "integrations/ggml/cpu_settings.h"
#include "sluice/sluice.h"

namespace sluice::ggml {

// Whether this CPU device's library calls the same OpenMP runtime as Sluice.
bool SharesOpenMp(ggml_backend_dev_t cpu);

class HostThreads {
 public:
  explicit HostThreads(ggml_backend_t stock);
  HostThreads(const HostThreads&) = delete;
  HostThreads& operator=(const HostThreads&) = delete;
  ~HostThreads() = default;

  // A sluice_parallel_for, whose pool is a HostThreads.
  static void ParallelFor(void* self, int32_t count, sluice_task task, void* data);

  // Whether the abort callback has asked to stop since this was last called. ggml calls it after
  // the custom node too.
  bool TakeAbort();

 private:
  ggml_backend_t stock_;
  ggml_context_ptr context_;
  ggml_cgraph* graph_;
  int32_t count_ = 0;
  sluice_task task_ = nullptr;
  void* data_ = nullptr;
  bool aborted_ = false;
};

// A backend that was given no thread pool starts threads for each graph, and ends them. Sluice cuts
// a graph into hundreds. So while this lives, such a backend has one pool for them all.
class ScopedThreadPool {
 public:
  ScopedThreadPool(ggml_backend_t stock, const CpuSettings& settings);
  ScopedThreadPool(const ScopedThreadPool&) = delete;
  ScopedThreadPool& operator=(const ScopedThreadPool&) = delete;
  ~ScopedThreadPool();

 private:
  ggml_backend_t stock_;
  ggml_threadpool_t pool_ = nullptr;
};

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_HOST_THREADS_H_
