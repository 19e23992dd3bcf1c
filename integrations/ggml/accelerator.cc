#include "integrations/ggml/accelerator.h"

#include <ggml-backend-impl.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <string>
#include <utility>

#include "integrations/ggml/attention.h"
#include "integrations/ggml/claims.h"
#include "integrations/ggml/compute.h"
#include "integrations/ggml/nodes.h"
#include "integrations/ggml/registry.h"
#include "integrations/ggml/report.h"
#include "integrations/ggml/stand_in.h"
#include "integrations/ggml/versions.h"

namespace sluice::ggml {
namespace {

// A GPU that is registered after Sluice finds the device already there. The device then claims
// nothing, so that llama.cpp places weights and operations as it would without it.
std::atomic<bool> gpu_came_later{false};

// How many contexts have their layers on this device, as after `-dev Sluice`.
std::atomic<int> contexts_with_layers{0};

// What a backend's `context` points to.
struct BackendState {
  int threads = GGML_DEFAULT_N_THREADS;
  Contexts contexts;
  Runner runner;
  std::atomic<bool> has_run{false};
  ggml_backend_t delegate = nullptr;  // a stand-in that runs this backend's graphs
  // The backend itself. A stand-in shares it, since either may be freed first.
  std::shared_ptr<ggml_backend> self;
};

BackendState& StateOfBackend(ggml_backend_t backend) {
  return *static_cast<BackendState*>(backend->context);
}

ggml_status Compute(ggml_backend_t backend, ggml_cgraph* graph) {
  return ReportingErrors([&] {
    BackendState& state = StateOfBackend(backend);
    state.has_run = true;
    if (state.delegate != nullptr) return ggml_backend_graph_compute(state.delegate, graph);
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
  if (!backend || StateOfBackend(backend.get()).has_run) return nullptr;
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

// With `-dev Sluice`, llama.cpp starts two backends of this device: one for the layers, and then
// the accelerator. It turns flash attention off unless the first runs it. So until the result is
// released, that one claims all that the CPU does, and hands its graphs to the stand-in.
std::shared_ptr<void> DelegateToStandIn(const std::weak_ptr<ggml_backend>& weak,
                                        ggml_backend_t stand_in) {
  const std::shared_ptr<ggml_backend> backend = weak.lock();
  if (!backend || StateOfBackend(backend.get()).has_run || HasGpu()) return nullptr;
  StateOfBackend(backend.get()).delegate = stand_in;
  backend->iface.graph_optimize = [](ggml_backend_t self, ggml_cgraph* graph, auto... parameters) {
    ggml_backend_t delegate = StateOfBackend(self).delegate;
    if (delegate != nullptr) delegate->iface.graph_optimize(delegate, graph, parameters...);
  };
  ++contexts_with_layers;
  return {stand_in, [backend](ggml_backend_t /*stand_in*/) {
            --contexts_with_layers;
            StateOfBackend(backend.get()).delegate = nullptr;
          }};
}

// Pairs the last two backends that this thread has started with its next stand-in.
void OfferToNextStandIn(const std::shared_ptr<ggml_backend>& backend) {
  thread_local std::weak_ptr<ggml_backend> accelerator, layers;
  layers = std::exchange(accelerator, backend);
  PartnerWithNextStandIn([](ggml_backend_t stand_in) {
    return std::make_shared<std::array<std::shared_ptr<void>, 2>>(
        std::array{YieldToStandIn(std::exchange(accelerator, {})),
                   DelegateToStandIn(std::exchange(layers, {}), stand_in)});
  });
}

}  // namespace

void LookForGpu() { gpu_came_later = HasGpu(); }

void SetThreads(ggml_backend_t backend, int threads) { StateOfBackend(backend).threads = threads; }

bool SupportsOp(ggml_backend_dev_t /*device*/, const ggml_tensor* op) {
  if (gpu_came_later) return false;
  // llama.cpp places each weight by asking about it in an empty buffer. Those answers stay the
  // same.
  const bool places_weight = std::any_of(op->src, op->src + GGML_MAX_SRC, [](const ggml_tensor* t) {
    return t != nullptr && t->buffer != nullptr && t->buffer->size == 0;
  });
  if (contexts_with_layers == 0 || places_weight) return Claims(*op);
  return ggml_backend_dev_supports_op(FindDevice(GGML_BACKEND_DEVICE_TYPE_CPU), op);
}

ggml_backend_t StartBackend(ggml_backend_dev_t device, const char* /*parameters*/) {
  static ggml_guid guid = {0x53, 0x6C, 0x75, 0x69, 0x63, 0x65, 0x9B, 0x1E,
                           0x4F, 0xD2, 0x87, 0x30, 0xAC, 0x55, 0xE9, 0x01};
  // The CPU device may have been loaded after Sluice. llama.cpp starts its accelerators first.
  const char* why_no_stand_in = StandInForCpu();
  LookForGpu();
  if (gpu_came_later && why_no_stand_in != nullptr) {
    Report::Get().WarnOnce(
        std::string("nothing runs on Sluice, because llama.cpp has a GPU, and ") + why_no_stand_in);
  }
  ggml_backend_i calls{};
  calls.get_name = [](auto /*backend*/) { return kName; };
  calls.free = [](ggml_backend_t backend) { delete &StateOfBackend(backend); };
  calls.graph_compute = Compute;
  auto* state = new BackendState;
  state->self = std::make_shared<ggml_backend>(ggml_backend{&guid, calls, device, state});
  OfferToNextStandIn(state->self);
  return state->self.get();
}

}  // namespace sluice::ggml
