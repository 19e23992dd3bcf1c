// Decides which backend runs each call of a context. A backend that was chosen by name runs them
// all. "auto" follows the data: a call on values runs where they are, since it could never repay a
// trip over PCIe, and a layer runs where its weights are.
#ifndef SLUICE_DISPATCH_ROUTER_H_
#define SLUICE_DISPATCH_ROUTER_H_

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>

#include "backend/backend.h"
#include "backend/failure.h"
#include "backend/layers.h"
#include "cpu/cpu.h"
#include "cuda/gpu.h"
#include "dispatch/backends.h"
#include "dispatch/checks.h"
#include "dispatch/offload.h"
#include "dispatch/split.h"
#include "sluice/sluice.h"

namespace sluice {

struct PlacedWeights {
  OffloadBudget::Loan loan;               // null unless they were offloaded
  std::shared_ptr<const Weights> stored;  // with the recordings that use them
};

class Router {
 public:
  explicit Router(const sluice_context_options& options)
      : Router(options, ChooseBackend(options.backend)) {}

  // The backend for calls on host memory.
  Backend& HostBackend() const;
  int32_t Threads() const { return cpu_->Threads(); }
  // As sluice_context_warning.
  const char* Warning() const;
  void SetStream(void* stream);
  void ReleaseStream();

  // Fails unless this context can reach these matrices, which are in one kind of memory. Returns
  // the backend for a call on them alone; if they are all empty, that may be any.
  Backend& BackendFor(std::initializer_list<const Argument*> matrices);

  // Fails unless this context can run `weights`.
  void CheckServes(const char* name, const Weights& weights);

  PlacedWeights CreateWeights(const Argument& matrix, const sluice_weights_options& options);

  // The weights have passed CheckServes.
  void RunLayers(const Ffn& ffn, const Argument& x, const Argument& out);
  // Likewise, and the matrices have passed BackendFor. It overwrites `layers`.
  void RunLinearGroup(Linear* layers, size_t count, const Matrix& x);

  // The backend for a call on `x` that only a CPU has. `what` names such calls: "experts", say.
  cpu::Cpu& CpuFor(const char* what, const Argument& x) const;
  cpu::Cpu& CpuFor(const char* what) const { return CpuFor(what, {{}, ""}); }

  bool IsRecording() const { return cpu_->IsRecording(); }

  // While recording, these keep their argument alive, or a copy of it, as long as the recording.
  void KeepAlive(const PlacedWeights& weights) {
    if (IsRecording()) cpu_->Keep(weights.stored);
  }
  void KeepAlive(const Stack& stack);
  template <class T>
  const T& Keep(const T& object) {
    if (!IsRecording()) return object;
    const auto copy = std::make_shared<const T>(object);
    cpu_->Keep(copy);
    return *copy;
  }

 private:
  Router(const sluice_context_options& options, const Choice& choice);

  void CheckReaches(const Argument& matrix);
  // Takes `device` as this context's one GPU, or checks that it is. `name` is what needs it.
  void UseGpu(const char* name, int device);
  // Null if the GPU is full or declines them, or there is no GPU to trust.
  std::unique_ptr<Weights> TryOffload(const Matrix& matrix, const sluice_weights_options& options);

  bool automatic_;
  void* stream_ = nullptr;
  OffloadBudget budget_;
  char offload_warning_[sizeof(Failure::message) + 64] = {};
  std::unique_ptr<cpu::Cpu> cpu_;
  std::unique_ptr<cuda::Gpu> gpu_;  // in "auto", null until something needs it
  Split split_;
};

}  // namespace sluice

#endif  // SLUICE_DISPATCH_ROUTER_H_
