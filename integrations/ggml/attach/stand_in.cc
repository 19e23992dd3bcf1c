#include "integrations/ggml/attach/stand_in.h"

#include <atomic>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "integrations/ggml/attach/repacking.h"
#include "integrations/ggml/graph/claims.h"
#include "integrations/ggml/graph/nodes.h"
#include "integrations/ggml/graph/order.h"
#include "integrations/ggml/host/cpu.h"
#include "integrations/ggml/host/scheduler.h"
#include "integrations/ggml/messages.h"
#include "integrations/ggml/report.h"
#include "integrations/ggml/run/executor.h"

namespace sluice::ggml {
namespace {

// What Sluice keeps for one CPU backend. The backend is still ggml's own object, with three of its
// functions replaced, so every ggml_backend_cpu_set_* function works on it.
struct StandIn {
  explicit StandIn(Backend* backend)
      : executor(backend, slot_of.graph_compute.In(backend)),
        stock_free(slot_of.free.In(backend)) {}

  Executor executor;
  void (*stock_free)(Backend*);
  OptimizeFunction stock_optimize = nullptr;
};

class StandIns {
 public:
  static StandIns& Get() {
    static auto& all = *new StandIns;  // the program may free a backend as it exits
    return all;
  }

  StandIn& Add(Backend* backend) {
    auto made = std::make_unique<StandIn>(backend);
    const std::lock_guard<std::mutex> lock(mutex_);
    return *(all_[backend] = std::move(made));
  }

  StandIn& Of(Backend* backend) {
    const std::lock_guard<std::mutex> lock(mutex_);
    return *all_.at(backend);
  }

  std::unique_ptr<StandIn> Remove(Backend* backend) {
    const std::lock_guard<std::mutex> lock(mutex_);
    return std::move(all_.extract(backend).mapped());
  }

  bool Any() {
    const std::lock_guard<std::mutex> lock(mutex_);
    return !all_.empty();
  }

 private:
  std::mutex mutex_;
  std::map<Backend*, std::unique_ptr<StandIn>> all_;
};

bool IsRegistered() { return ggml_backend_reg_by_name(kName) != nullptr; }

// ggml is C, so an exception becomes a message and a status.
Status Compute(Backend* backend, Graph* graph) {
  try {
    SayWhatIsHeld();
    return StandIns::Get().Of(backend).executor.Compute(*graph);
  } catch (const std::exception& error) {
    Say(error.what());
    return kFailed;
  }
}

void Optimize(Backend* backend, Graph* graph, void* parameters) {
  GroupProducts(*graph);
  const OptimizeFunction stock = StandIns::Get().Of(backend).stock_optimize;
  if (stock != nullptr) stock(backend, graph, parameters);
}

void FreeBackend(Backend* backend) {
  const auto stock_free = StandIns::Get().Remove(backend)->stock_free;
  stock_free(backend);
}

Backend* StartBackend(Device* /*device*/, const char* parameters) {
  Owned<Backend> backend = stock_cpu.Start(parameters);
  if (!backend || !IsRegistered()) return backend.release();
  StandIn& stand_in = StandIns::Get().Add(backend.get());
  slot_of.graph_compute.In(backend.get()) = Compute;
  slot_of.free.In(backend.get()) = FreeBackend;
  if (const auto& slot = scheduler_facts.graph_optimize) {
    stand_in.stock_optimize = std::exchange(slot->In(backend.get()), Optimize);
  }
  return backend.release();
}

bool SupportsOp(Device* device, const Tensor* op) {
  // A scheduler is placing a product, and its CPU backend is no stand-in.
  if (IsProduct(*op) && op->src[0]->data != nullptr && !StandIns::Get().Any() && IsRegistered()) {
    Report::Get().WarnOnce(
        "nothing runs on Sluice, because the CPU backend was started before Sluice was loaded, "
        "or by ggml_backend_cpu_init and not through its device");
  }
  return stock_cpu.supports_op.load()(device, op) &&
         !(IsProbeOfRepacking(*op) && IsRegistered() && RefusesRepacking(*op));
}

// ggml's scheduler prefers its BLAS device to the CPU, and would give it every product of a prompt.
// It converts the weights to f32 for each. So that device is made to leave Sluice's products alone.
void TakeProductsFromBlas() {
  static SupportsFunction stock_supports = nullptr;
  Device* blas = ggml_backend_dev_by_name("BLAS");
  if (blas == nullptr || stock_supports != nullptr) return;
  stock_supports = std::exchange(slot_of.supports_op.In(blas), [](Device* device,
                                                                  const Tensor* op) {
    return stock_supports(device, op) && !(StandIns::Get().Any() && IsProduct(*op) && Takes(*op));
  });
}

}  // namespace

// A CPU library that was closed and opened again may have the same address, and is stock again.
bool StandsInFor(Device* cpu) {
  return cpu == stock_cpu.device && slot_of.init_backend.In(cpu) != stock_cpu.start;
}

void StandInForCpu() {
  slot_of.init_backend.In(stock_cpu.device) = StartBackend;
  slot_of.supports_op.In(stock_cpu.device) = SupportsOp;
  TakeProductsFromBlas();
}

}  // namespace sluice::ggml
