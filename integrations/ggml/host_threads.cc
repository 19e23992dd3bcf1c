#include "integrations/ggml/host_threads.h"

#include <dlfcn.h>
#include <ggml-backend-impl.h>
#include <ggml-cpu.h>

#include <new>
#include <utility>

namespace sluice::ggml {
namespace {

// An OpenMP function, as the library that holds `address` finds it among its dependencies.
void* OpenMpOf(const void* address) {
  Dl_info library;
  if (dladdr(address, &library) == 0) return nullptr;
  void* handle = dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return nullptr;
  void* function = dlsym(handle, "omp_get_thread_num");
  dlclose(handle);
  return function;
}

// In a GGML_BACKEND_DL build, only the registry leads to the CPU backend's functions.
#define SLUICE_CPU_FUNCTION(backend, function) \
  reinterpret_cast<decltype(&(function))>(     \
      ggml_backend_reg_get_proc_address((backend)->device->reg, #function))

}  // namespace

bool SharesOpenMp(ggml_backend_dev_t cpu) {
  void* theirs = OpenMpOf(cpu);
  // sluice_version's result lies in the library, even if the program wraps its functions.
  return theirs != nullptr && theirs == OpenMpOf(sluice_version());
}

HostThreads::HostThreads(ggml_backend_t stock)
    : stock_(stock),
      context_(ggml_init(
          {ggml_tensor_overhead() + ggml_graph_overhead_custom(1, false), nullptr, true})),
      graph_(ggml_new_graph_custom(context_.get(), 1, false)) {
  const ggml_custom_op_t run = [](ggml_tensor* /*node*/, int thread, int threads, void* self) {
    const HostThreads& host = *static_cast<HostThreads*>(self);
    for (int32_t i = thread; i < host.count_; i += threads) host.task_(host.data_, i);
  };
  ggml_build_forward_expand(graph_, ggml_custom_4d(context_.get(), GGML_TYPE_F32, 1, 1, 1, 1,
                                                   nullptr, 0, run, GGML_N_TASKS_MAX, this));
}

void HostThreads::ParallelFor(void* self, int32_t count, sluice_task task, void* data) {
  HostThreads& host = *static_cast<HostThreads*>(self);
  host.count_ = count;
  host.task_ = task;
  host.data_ = data;
  const ggml_status status = ggml_backend_graph_compute(host.stock_, host.graph_);
  if (status == GGML_STATUS_ABORTED) {
    host.aborted_ = true;  // the node has run all the same
  } else if (status != GGML_STATUS_SUCCESS) {
    throw std::bad_alloc();  // the CPU backend's only other failure
  }
}

bool HostThreads::TakeAbort() { return std::exchange(aborted_, false); }

ScopedThreadPool::ScopedThreadPool(ggml_backend_t stock, const CpuSettings& settings)
    : stock_(stock) {
  if (settings.has_pool || settings.threads == 1) return;
  // Only ggml reads and writes the parameters. The second is room, in case they have grown.
  ggml_threadpool_params parameters[2];
  ggml_threadpool_params_init(parameters, settings.threads);
  pool_ = SLUICE_CPU_FUNCTION(stock_, ggml_threadpool_new)(parameters);
  SLUICE_CPU_FUNCTION(stock_, ggml_backend_cpu_set_threadpool)(stock_, pool_);
}

ScopedThreadPool::~ScopedThreadPool() {
  if (pool_ == nullptr) return;
  SLUICE_CPU_FUNCTION(stock_, ggml_backend_cpu_set_threadpool)(stock_, nullptr);
  SLUICE_CPU_FUNCTION(stock_, ggml_threadpool_free)(pool_);
}

}  // namespace sluice::ggml
