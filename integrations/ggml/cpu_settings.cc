#include "integrations/ggml/cpu_settings.h"

#include <ggml-backend-impl.h>
#include <ggml-cpp.h>
#include <ggml-cpu.h>

#include <cstring>
#include <initializer_list>
#include <new>

#include "integrations/ggml/versions.h"

namespace sluice::ggml {
namespace {

// One multiplication, for which ggml plans every thread and no work buffer. It is never run, and
// never freed.
ggml_cgraph* GraphToPlan() {
  static ggml_cgraph* const graph = [] {
    constexpr size_t kTensors = 2;
    ggml_context* context =
        ggml_init({kTensors * ggml_tensor_overhead() + ggml_graph_overhead_custom(kTensors, false),
                   nullptr, true});
    ggml_tensor* x = ggml_new_tensor_1d(context, GGML_TYPE_F32, 1);
    ggml_cgraph* made = ggml_new_graph_custom(context, kTensors, false);
    ggml_build_forward_expand(made, ggml_mul(context, x, x));
    return made;
  }();
  return graph;
}

// Calls one of the setters that the backend's registry entry offers. Returns whether it has that
// one.
template <class... Values>
bool Set(ggml_backend_t backend, const char* setter_name, Values... values) {
  void* setter = ggml_backend_reg_get_proc_address(backend->device->reg, setter_name);
  if (setter == nullptr) return false;
  reinterpret_cast<void (*)(ggml_backend_t, Values...)>(setter)(backend, values...);
  return true;
}

}  // namespace

bool CanReadCpuSettings(ggml_backend_dev_t device) {
  const ggml_backend_ptr backend(ggml_backend_dev_init(device, nullptr));
  if (!backend || !backend->iface.graph_plan_create || !backend->iface.graph_plan_free)
    return false;
  const ggml_abort_callback never = [](void* /*data*/) { return false; };
  for (const bool use_ref : {false, true}) {
    const int threads = use_ref ? 3 : 5;
    Set(backend.get(), "ggml_backend_set_n_threads", threads);
    Set(backend.get(), "ggml_backend_set_abort_callback", never, static_cast<void*>(device));
    const bool has_ref = Set(backend.get(), "ggml_backend_cpu_set_use_ref", use_ref);
    const CpuSettings read = ReadCpuSettings(backend.get());
    if (read.threads != threads || read.has_pool || read.abort_callback != never ||
        read.abort_data != device || read.use_ref != (has_ref && use_ref)) {
      return false;
    }
  }
  return true;
}

CpuSettings ReadCpuSettings(ggml_backend_t backend) {
  ggml_backend_graph_plan_t plan = ggml_backend_graph_plan_create(backend, GraphToPlan());
  if (plan == nullptr) throw std::bad_alloc();
  ggml_cplan start;
  std::memcpy(&start, plan, sizeof(start));
  ggml_backend_graph_plan_free(backend, plan);
  return {start.n_threads, start.threadpool != nullptr, start.abort_callback,
          start.abort_callback_data, SLUICE_FIELD_OR(start, use_ref, false)};
}

}  // namespace sluice::ggml
