// Presents Sluice to ggml as an accelerator with one device, which holds and packs the weights. It
// also runs the products, unless its scheduler has a stand-in for the CPU, which can fuse more.
// Beside a GPU there is no such device, only the stand-in.

#include <ggml-backend-impl.h>
#include <ggml-impl.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

#include "integrations/ggml/attention.h"
#include "integrations/ggml/buffers.h"
#include "integrations/ggml/claims.h"
#include "integrations/ggml/compute.h"
#include "integrations/ggml/library.h"
#include "integrations/ggml/nodes.h"
#include "integrations/ggml/registry.h"
#include "integrations/ggml/report.h"
#include "integrations/ggml/stand_in.h"

namespace sluice::ggml {
namespace {

// A GPU that is registered after Sluice finds the device already there. The device then claims
// nothing, so that llama.cpp places weights and operations as it would without it.
std::atomic<bool> gpu_came_later{false};

// What a backend's `context` points to.
struct BackendState {
  int threads = GGML_DEFAULT_N_THREADS;
  Contexts contexts;
  Runner runner;
  std::atomic<bool> has_run{false};
  // The backend itself. A stand-in shares it, since either may be freed first.
  std::shared_ptr<ggml_backend> self;
};

BackendState& StateOf(ggml_backend_t backend) {
  return *static_cast<BackendState*>(backend->context);
}

ggml_status Compute(ggml_backend_t backend, ggml_cgraph* graph) {
  return ReportingErrors([&] {
    BackendState& state = StateOf(backend);
    state.has_run = true;
    Context& context = state.contexts.WithThreads(state.threads);
    for (int i = 0; i < graph->n_nodes;) {
      const ggml_tensor& op = *graph->nodes[i];
      if (IsView(op) || !NeedsCompute(op)) {
        ++i;
      } else if (op.op == GGML_OP_FLASH_ATTN_EXT) {
        RunAttention(context, op);
        ++i;
      } else {
        i = state.runner.RunFrom(context, *graph, i);
      }
    }
    return GGML_STATUS_SUCCESS;
  });
}

// Has a backend leave a model's products to the stand-in, until the result is released. ggml asks
// a backend's device what it supports, so the backend gets a copy of the device that claims less.
std::shared_ptr<void> YieldToStandIn(const std::weak_ptr<ggml_backend>& weak) {
  const std::shared_ptr<ggml_backend> backend = weak.lock();
  // One that has run already has its scheduler, and this stand-in is not in that.
  if (!backend || StateOf(backend.get()).has_run) return nullptr;
  static ggml_backend_device yielding = [&] {
    ggml_backend_device copy = *backend->device;
    copy.iface.supports_op = [](auto /*device*/, const ggml_tensor* op) {
      return !gpu_came_later && ClaimsBesideStandIn(*op);
    };
    return copy;
  }();
  return {std::exchange(backend->device, &yielding),
          [backend](ggml_backend_dev_t original) { backend->device = original; }};
}

ggml_backend_t StartBackend(ggml_backend_dev_t device, const char* /*parameters*/) {
  static ggml_guid guid = {0x53, 0x6C, 0x75, 0x69, 0x63, 0x65, 0x9B, 0x1E,
                           0x4F, 0xD2, 0x87, 0x30, 0xAC, 0x55, 0xE9, 0x01};
  // The CPU device may have been loaded after Sluice. llama.cpp starts its accelerators first.
  const char* why_no_stand_in = StandInForCpu();
  gpu_came_later = HasGpu();
  if (gpu_came_later && why_no_stand_in != nullptr) {
    Report::Get().WarnOnce(
        std::string("nothing runs on Sluice, because llama.cpp has a GPU, and ") + why_no_stand_in);
  }
  ggml_backend_i calls{};
  calls.get_name = [](auto /*backend*/) { return kName; };
  calls.free = [](ggml_backend_t backend) { delete &StateOf(backend); };
  calls.graph_compute = Compute;
  auto* state = new BackendState;
  state->self = std::make_shared<ggml_backend>(ggml_backend{&guid, calls, device, state});
  PartnerWithNextStandIn([weak = std::weak_ptr(state->self)] { return YieldToStandIn(weak); });
  return state->self.get();
}

void Describe(ggml_backend_dev_t /*device*/, ggml_backend_dev_props* properties) {
  *properties = {};
  properties->name = kName;
  properties->description = CpuBackend();
  properties->type = GGML_BACKEND_DEVICE_TYPE_ACCEL;
  properties->caps.buffer_from_host_ptr = true;
  // llama.cpp pipelines GPUs only if every accelerator has these. One that runs nothing has nothing
  // to wait for.
  properties->caps.async = properties->caps.events = HasGpu();
}

ggml_backend_dev_t GetDevice(ggml_backend_reg_t registry, size_t /*index*/) {
  static ggml_backend_device device = [&] {
    ggml_backend_device_i calls{};
    calls.get_name = [](auto /*device*/) { return kName; };
    calls.get_description = [](auto /*device*/) { return CpuBackend(); };
    calls.get_memory = [](auto /*device*/, size_t* free, size_t* total) { *free = *total = 0; };
    calls.get_type = [](auto /*device*/) { return GGML_BACKEND_DEVICE_TYPE_ACCEL; };
    calls.get_props = Describe;
    calls.init_backend = StartBackend;
    calls.get_buffer_type = [](ggml_backend_dev_t self) {
      gpu_came_later = HasGpu();  // llama.cpp asks for the type as it starts to load a model
      return BufferType(ggml_backend_reg_dev_get(self->reg, 0));
    };
    calls.buffer_from_host_ptr = BufferFromHostMemory;
    calls.supports_op = [](auto /*device*/, const ggml_tensor* op) {
      return !gpu_came_later && Claims(*op);
    };
    calls.supports_buft = [](auto /*device*/, auto type) {
      return ggml_backend_buft_is_host(type);
    };
    return ggml_backend_device{calls, registry, nullptr};
  }();
  return &device;
}

void* FindFunction(ggml_backend_reg_t /*registry*/, const char* name) {
  const ggml_backend_set_n_threads_t set_threads = [](ggml_backend_t backend, int threads) {
    StateOf(backend).threads = threads;
  };
  const bool wanted = std::strcmp(name, "ggml_backend_set_n_threads") == 0;
  return wanted ? reinterpret_cast<void*>(set_threads) : nullptr;
}

// Throws unless this is the ggml that the backend was built for. ggml has no stable ABI: its
// structs and enumerators change from one commit to the next.
void CheckGgmlVersion() {
  constexpr size_t kCommitDigits = 7;
  const bool commits_known =
      *SLUICE_GGML_COMMIT != '\0' && std::strcmp(ggml_commit(), "unknown") != 0;
  bool same =
      std::strcmp(ggml_version(), SLUICE_GGML_VERSION) == 0 &&
      (!commits_known || std::strncmp(ggml_commit(), SLUICE_GGML_COMMIT, kCommitDigits) == 0);
  for (const auto& [op, name] : {std::pair{GGML_OP_MUL_MAT, "MUL_MAT"},
                                 {GGML_OP_VIEW, "VIEW"},
                                 {GGML_OP_GLU, "GLU"},
                                 {GGML_OP_FLASH_ATTN_EXT, "FLASH_ATTN_EXT"}}) {
    same = same && std::strcmp(ggml_op_name(op), name) == 0;
  }
  if (same) return;
  throw std::runtime_error(std::string("it was built for ggml " SLUICE_GGML_VERSION
                                       " " SLUICE_GGML_COMMIT ", but this is ") +
                           ggml_version() + " " + ggml_commit() +
                           "; build it again with this llama.cpp as SLUICE_LLAMA_SOURCE");
}

ggml_backend_reg_t Register() {
  static size_t device_count = 0;
  try {
    CheckGgmlVersion();
    Report::Get().backend = CpuBackend();
    if (const char* warning = CpuBackendWarning()) Report::Get().WarnOnce(warning);
    const char* why_no_stand_in = StandInForCpu();
    if (!IsSluiceRegistered()) device_count = HasGpu() ? 0 : 1;
    if (why_no_stand_in != nullptr && device_count == 0) {
      throw std::runtime_error(std::string("llama.cpp has a GPU, and ") + why_no_stand_in);
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "sluice: the backend is not in use: %s\n", error.what());
    return nullptr;
  }
  static ggml_backend_reg registry = [] {
    ggml_backend_reg_i calls{};
    calls.get_name = [](auto /*registry*/) { return kName; };
    calls.get_device_count = [](auto /*registry*/) { return device_count; };
    calls.get_device = GetDevice;
    calls.get_proc_address = FindFunction;
    return ggml_backend_reg{GGML_BACKEND_API_VERSION, calls, nullptr};
  }();
  return &registry;
}

}  // namespace
}  // namespace sluice::ggml

GGML_BACKEND_DL_IMPL(sluice::ggml::Register)
