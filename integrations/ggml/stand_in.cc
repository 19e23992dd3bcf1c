#include "integrations/ggml/stand_in.h"

#include <dlfcn.h>
#include <ggml-backend-impl.h>
#include <ggml-cpp.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <utility>

#include "integrations/ggml/attention.h"
#include "integrations/ggml/claims.h"
#include "integrations/ggml/compute.h"
#include "integrations/ggml/cpu_settings.h"
#include "integrations/ggml/host_threads.h"
#include "integrations/ggml/nodes.h"
#include "integrations/ggml/order.h"
#include "integrations/ggml/registry.h"
#include "integrations/ggml/repacking.h"
#include "integrations/ggml/report.h"
#include "integrations/ggml/versions.h"

namespace sluice::ggml {
namespace {

using StartFunction = decltype(ggml_backend_device_i::init_backend);
using SupportsFunction = decltype(ggml_backend_device_i::supports_op);

std::atomic<StartFunction> start_stock_backend{nullptr};
std::atomic<SupportsFunction> stock_supports_op{nullptr};
std::atomic<int> live_stand_ins{0};

// It has the stock backend's guid, device and context. So ggml takes it for a CPU backend, and
// every ggml_backend_cpu_set_* function sets the stock backend through it.
class StandIn : public ggml_backend {
 public:
  explicit StandIn(ggml_backend_ptr stock)
      : ggml_backend(*stock),
        stock_(std::move(stock)),
        host_(SharesOpenMp(device) ? nullptr : std::make_unique<HostThreads>(stock_.get())),
        contexts_(host_.get()) {
    iface.free = [](ggml_backend_t self) { delete static_cast<StandIn*>(self); };
    iface.graph_compute = [](ggml_backend_t self, ggml_cgraph* graph) {
      return ReportingErrors([&] { return static_cast<StandIn*>(self)->Compute(*graph); });
    };
    iface.graph_optimize = [](ggml_backend_t self, ggml_cgraph* graph, auto... parameters) {
      GroupProducts(*graph);
      ggml_backend_t wrapped = static_cast<StandIn*>(self)->stock_.get();
      if (wrapped->iface.graph_optimize != nullptr) {
        wrapped->iface.graph_optimize(wrapped, graph, parameters...);
      }
    };
    ++live_stand_ins;
  }
  StandIn(const StandIn&) = delete;
  StandIn& operator=(const StandIn&) = delete;
  ~StandIn() { --live_stand_ins; }

 private:
  ggml_status Compute(ggml_cgraph& graph) {
    const CpuSettings settings = ReadCpuSettings(stock_.get());
    std::optional<ScopedThreadPool> pool;
    if (host_) pool.emplace(stock_.get(), settings);
    int pending = 0;  // the first node that has not run
    for (int i = 0; i < graph.n_nodes && !settings.use_ref; i = std::max(i + 1, pending)) {
      const ggml_tensor& op = *graph.nodes[i];
      if (!NeedsCompute(op) || !Takes(op)) continue;
      const ggml_status status = ComputeOnStock(graph, pending, i);
      if (status != GGML_STATUS_SUCCESS) return status;
      Context& threaded = contexts_.WithThreads(settings.threads);
      if (op.op == GGML_OP_FLASH_ATTN_EXT) {
        pending = TryAttention(threaded, op) ? i + 1 : i;
      } else {
        pending = runner_.RunFrom(threaded, graph, i);
      }
      if (host_ && host_->TakeAbort()) return GGML_STATUS_ABORTED;
      // ggml asks after each node.
      if (settings.abort_callback != nullptr && settings.abort_callback(settings.abort_data)) {
        return GGML_STATUS_ABORTED;
      }
    }
    if (pending == 0) return stock_->iface.graph_compute(stock_.get(), &graph);
    return ComputeOnStock(graph, pending, graph.n_nodes);
  }

  // Runs nodes [first, end) as a view of the graph. ggml does not export ggml_graph_view.
  ggml_status ComputeOnStock(const ggml_cgraph& graph, int first, int end) {
    // ggml would wake its threads even for nodes that compute nothing.
    if (std::all_of(graph.nodes + first, graph.nodes + end,
                    [](const ggml_tensor* op) { return IsView(*op); })) {
      return GGML_STATUS_SUCCESS;
    }
    ggml_cgraph view{};
    view.nodes = graph.nodes + first;
    view.n_nodes = end - first;
    view.use_counts = graph.use_counts;  // these two let ggml fuse nodes
    view.visited_hash_set = graph.visited_hash_set;
    view.order = graph.order;
    return stock_->iface.graph_compute(stock_.get(), &view);
  }

  // The library has the last word, since some of its checks read the operands. The result never
  // overlaps an operand, so ggml can start afresh even if some streams have run.
  static bool TryAttention(Context& context, const ggml_tensor& op) {
    try {
      RunAttention(context, op);
      return true;
    } catch (const Error& error) {
      Report::Get().Decline(op, error.what());
      return false;
    }
  }

  ggml_backend_ptr stock_;
  std::unique_ptr<HostThreads> host_;  // null if ggml shares OpenMP with Sluice
  Contexts contexts_;
  Runner runner_;
};

ggml_backend_t StartStandIn(ggml_backend_dev_t device, const char* parameters) {
  ggml_backend_ptr stock(start_stock_backend.load()(device, parameters));
  return !stock || !IsSluiceRegistered() ? stock.release() : new StandIn(std::move(stock));
}

bool SupportsOp(ggml_backend_dev_t device, const ggml_tensor* op) {
  // A scheduler is placing a product, and its CPU backend is no stand-in.
  if (live_stand_ins == 0 && IsProduct(*op) && op->src[0]->data != nullptr &&
      IsSluiceRegistered()) {
    Report::Get().WarnOnce(
        "nothing runs on Sluice, because the CPU backend was started before Sluice was loaded, "
        "or by ggml_backend_cpu_init and not through its device");
  }
  return stock_supports_op.load()(device, op) && !RefusesRepacking(device, *op);
}

// The CPU device will point into this library, which ggml_backend_unload must then not close.
bool KeepThisLibraryLoaded() {
  Dl_info library;
  return dladdr(reinterpret_cast<void*>(StartStandIn), &library) != 0 &&
         dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE) != nullptr;
}

// ggml's scheduler prefers its BLAS device to the CPU, and would give it every product of a prompt.
// It converts the weights to f32 for each. So that device is made to leave Sluice's products alone.
void TakeProductsFromBlas() {
  static SupportsFunction stock_supports = nullptr;
  ggml_backend_dev_t blas = FindDevice("BLAS");
  if (blas == nullptr || stock_supports != nullptr) return;
  stock_supports = std::exchange(blas->iface.supports_op, [](auto device, const ggml_tensor* op) {
    return stock_supports(device, op) && !(live_stand_ins > 0 && Takes(*op));
  });
}

}  // namespace

void StandInForCpu() {
  static std::mutex mutex;
  const std::lock_guard<std::mutex> lock(mutex);
  static ggml_backend_dev_t installed_in = nullptr;
  ggml_backend_dev_t device = FindDevice(GGML_BACKEND_DEVICE_TYPE_CPU);
  if (device == nullptr)
    throw std::runtime_error("ggml has no CPU device yet; load Sluice after it");
  // A CPU library that was closed and opened again may have the same address, and is stock again.
  if (device == installed_in && device->iface.init_backend != start_stock_backend) return;
  if (device->iface.init_backend == StartStandIn) return;
  if (!CanReadCpuSettings(device)) {
    throw std::runtime_error("it cannot read the settings of ggml's CPU backend");
  }
  if (!KeepThisLibraryLoaded()) throw std::runtime_error("it cannot keep its own library loaded");
  start_stock_backend = device->iface.init_backend;
  stock_supports_op = device->iface.supports_op;
  device->iface.init_backend = StartStandIn;
  device->iface.supports_op = SupportsOp;
  installed_in = device;
  TakeProductsFromBlas();
}

}  // namespace sluice::ggml
