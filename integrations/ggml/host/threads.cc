#include "integrations/ggml/host/threads.h"

#include <new>
#include <type_traits>
#include <utility>

#include "integrations/ggml/host/binding.h"
#include "integrations/ggml/host/cpu.h"
#include "integrations/ggml/host/system.h"

namespace sluice::ggml {
namespace {

constexpr const char* kNewPool = "ggml_threadpool_new";
constexpr const char* kFreePool = "ggml_threadpool_free";
constexpr const char* kSetPool = "ggml_backend_cpu_set_threadpool";

}  // namespace

OpenMp OpenMp::OfGgml() {
  // A runtime among its dependencies may be another library's, such as BLAS's.
  if (!stock_cpu.HasFeature("OPENMP")) return {};
  void* cpu = LibraryAt(stock_cpu.device);
  const auto find = [&](auto& function, const char* name) {
    function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(FindFor(cpu, name));
  };
  OpenMp openmp;
  find(openmp.parallel, "GOMP_parallel");
  find(openmp.thread_number, "omp_get_thread_num");
  return openmp;
}

HostThreads::HostThreads(Backend* backend, ComputeFunction compute)
    : backend_(backend), compute_(compute), graph_(ggml_new_graph_custom(arena_.get(), 2, false)) {
  const CustomOp run = [](Tensor*, const Tensor*, int thread, int /*threads*/, void* self) {
    const HostThreads& host = *static_cast<HostThreads*>(self);
    if (thread < host.count_) host.task_(host.data_, thread);
  };
  Tensor* unused = ggml_new_tensor_4d(arena_.get(), SLUICE_F32, 1, 1, 1, 1);
  ggml_build_forward_expand(graph_, ggml_map_custom1(arena_.get(), unused, run, kAllThreads, this));
}

void HostThreads::ParallelFor(void* self, int32_t count, sluice_task task, void* data) {
  HostThreads& host = *static_cast<HostThreads*>(self);
  host.count_ = count;
  host.task_ = task;
  host.data_ = data;
  if (!std::exchange(host.has_run_node_, true) || !host.openmp_) return host.RunAsNode();
  const auto run = [](void* shared) {
    const HostThreads& of = *static_cast<HostThreads*>(shared);
    of.task_(of.data_, of.openmp_.thread_number());
  };
  host.openmp_.parallel(run, self, count, 0);
}

void HostThreads::RunAsNode() {
  const Status status = compute_(backend_, graph_);
  if (status == kAborted) {
    aborted_ = true;  // the node has run all the same
  } else if (status != kSuccess) {
    throw std::bad_alloc();  // the CPU backend's only other failure
  }
}

bool HostThreads::TakeAbort() { return std::exchange(aborted_, false); }

void CheckThreadPools() {
  for (const char* name : {kNewPool, kFreePool, kSetPool}) {
    Require(stock_cpu.Find<void()>(name) != nullptr, std::string("functions, which lack ") + name);
  }
}

ScopedThreadPool::ScopedThreadPool(Backend* backend, const CpuSettings& settings)
    : backend_(backend) {
  if (settings.has_pool || settings.threads == 1) return;
  const auto create = stock_cpu.Find<ThreadPool*(void*)>(kNewPool);
  // Only ggml reads and writes the parameters, which take 528 bytes today.
  uint64_t parameters[1024];
  ggml_threadpool_params_init(parameters, settings.threads);
  pool_ = create(parameters);
  stock_cpu.Set(backend_, kSetPool, pool_);
}

ScopedThreadPool::~ScopedThreadPool() {
  if (pool_ == nullptr) return;
  stock_cpu.Set(backend_, kSetPool, static_cast<ThreadPool*>(nullptr));
  stock_cpu.Find<void(ThreadPool*)>(kFreePool)(pool_);
}

}  // namespace sluice::ggml
