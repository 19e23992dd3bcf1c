#include "integrations/ggml/host/cpu_settings.h"

#include <cstring>
#include <initializer_list>
#include <new>

#include "integrations/ggml/host/binding.h"
#include "integrations/ggml/host/cpu.h"
#include "sluice/sluice.h"

namespace sluice::ggml {
namespace {

bool has_use_ref = false;

// One addition, for which ggml plans every thread and no work buffer. It is never run, and never
// freed.
Graph* GraphToPlan() {
  static Graph* const graph = [] {
    static Arena* const arena = SmallArena().release();
    Tensor* x = ggml_new_tensor_4d(arena, SLUICE_F32, 1, 1, 1, 1);
    Graph* made = ggml_new_graph_custom(arena, 2, false);
    ggml_build_forward_expand(made, ggml_add(arena, x, x));
    return made;
  }();
  return graph;
}

}  // namespace

void CheckCpuSettings() {
  constexpr const char* kWhat = "CPU settings";
  const Owned<Backend> owned = stock_cpu.Start();
  Backend* backend = owned.get();
  Require(backend != nullptr && slot_of.graph_plan_create.In(backend) != nullptr &&
              slot_of.graph_plan_free.In(backend) != nullptr,
          kWhat);
  const AbortCallback never = [](void* /*data*/) { return false; };
  for (const bool use_ref : {false, true}) {
    const int threads = use_ref ? 3 : 5;
    stock_cpu.Set(backend, "ggml_backend_set_n_threads", threads);
    stock_cpu.Set(backend, "ggml_backend_set_abort_callback", never, static_cast<void*>(backend));
    has_use_ref = stock_cpu.Set(backend, "ggml_backend_cpu_set_use_ref", use_ref);
    const CpuSettings read = ReadCpuSettings(backend);
    Require(read.threads == threads && !read.has_pool && read.abort_callback == never &&
                read.abort_data == backend && read.use_ref == (has_use_ref && use_ref),
            kWhat);
  }
}

CpuSettings ReadCpuSettings(Backend* backend) {
  void* plan = ggml_backend_graph_plan_create(backend, GraphToPlan());
  if (plan == nullptr) throw std::bad_alloc();
  CpuPlan start;
  std::memcpy(&start, plan, sizeof(start));
  ggml_backend_graph_plan_free(backend, plan);
  return {start.n_threads, start.threadpool != nullptr, start.abort_callback,
          start.abort_callback_data, has_use_ref && start.use_ref};
}

}  // namespace sluice::ggml
