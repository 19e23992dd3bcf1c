// A context decides which backend runs each call. "auto" follows the data: a call on values runs
// where they are, since it could never repay a trip over PCIe, and a layer where its weights are.
#ifndef SLUICE_DISPATCH_CONTEXT_H_
#define SLUICE_DISPATCH_CONTEXT_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>

#include "backend/backend.h"
#include "cpu/cpu.h"
#include "cuda/gpu.h"
#include "dispatch/checks.h"
#include "dispatch/split.h"
#include "sluice/sluice.h"

struct sluice_weights {
  sluice_weights() = default;
  sluice_weights(const sluice_weights&) = delete;
  sluice_weights& operator=(const sluice_weights&) = delete;
  ~sluice_weights();

  std::unique_ptr<const sluice::Weights> stored;
  // If they were offloaded: what is left of their context's offload_mib, which gets them back.
  std::shared_ptr<std::atomic<size_t>> budget;
};

struct sluice_context {
 public:
  explicit sluice_context(const sluice_context_options& options);

  const char* Name() const { return automatic_ || gpu_ == nullptr ? cpu_->Name() : gpu_->Name(); }
  int32_t threads() const { return cpu_->Threads(); }
  void Reserve(int64_t rows, int64_t cols);
  void SetStream(void* stream);

  // Fails unless this context can reach these matrices, which are in one kind of memory. Returns
  // the backend for a call on them alone; if they are all empty, that may be any.
  sluice::Backend& BackendFor(std::initializer_list<const sluice::Argument*> matrices);

  // Fails unless this context can run `weights`.
  void CheckServes(const char* name, const sluice::Weights& weights);

  std::unique_ptr<sluice_weights> CreateWeights(const sluice::Argument& matrix,
                                                const sluice_weights_options& options);

  // The weights have passed CheckServes.
  void RunLayers(const sluice::Ffn& ffn, const sluice::Argument& x, const sluice::Argument& out);

 private:
  void CheckReaches(const sluice::Argument& matrix);
  // Takes `device` as this context's one GPU, or checks that it is. `name` is what needs it.
  void UseGpu(const char* name, int device);
  std::unique_ptr<sluice_weights> TryOffload(const sluice::Matrix& matrix,
                                             const sluice_weights_options& options);

  bool automatic_;
  void* stream_ = nullptr;
  std::shared_ptr<std::atomic<size_t>> offload_bytes_;
  std::unique_ptr<sluice::cpu::Cpu> cpu_;
  std::unique_ptr<sluice::cuda::Gpu> gpu_;  // in "auto", null until something needs it
  sluice::Split split_;
};

#endif  // SLUICE_DISPATCH_CONTEXT_H_
