#include "dispatch/router.h"

#include <algorithm>
#include <cstdio>
#include <utility>

#include "dispatch/trial.h"

namespace sluice {

Router::Router(const sluice_context_options& options, const Choice& choice)
    : automatic_(choice.automatic),
      budget_(automatic_ ? options.offload_mib : 0),
      cpu_(cpu::CreateBackend(choice.cpu_target, options)) {
  if (choice.device != kOnCpu) {
    gpu_ = cuda::CreateBackend(choice.device, GpuName(choice.device), stream_);
  }
}

Backend& Router::HostBackend() const {
  if (automatic_ || gpu_ == nullptr) return *cpu_;
  return *gpu_;
}

const char* Router::Warning() const {
  if (gpu_ != nullptr && gpu_->Warning() != nullptr) return gpu_->Warning();
  if (offload_warning_[0] != '\0') return offload_warning_;
  return HostBackend().Warning();
}

void Router::SetStream(void* stream) {
  if (gpu_ != nullptr) gpu_->SetStream(stream);
  stream_ = stream;
}

void Router::ReleaseStream() {
  stream_ = nullptr;
  if (gpu_ != nullptr) gpu_->ReleaseStream();
}

void Router::KeepAlive(const Stack& stack) {
  if (!IsRecording()) return;
  ++stack.owners;
  cpu_->Keep(std::shared_ptr<const Stack>(&stack, cpu::ReleaseStack));
}

void Router::UseGpu(const char* name, int device) {
  if (IsRecording()) {
    Fail(SLUICE_UNSUPPORTED, "%s needs a GPU, but the context is recording for the CPU", name);
  }
  if (gpu_ != nullptr) {
    if (device == cuda::kAnyDevice || device == gpu_->DeviceIndex()) return;
    Fail(SLUICE_INVALID_ARGUMENT, "%s is on cuda:%d, but this context's one GPU is %s", name,
         device, gpu_->Name());
  }
  if (device == cuda::kAnyDevice) device = std::max(FirstUsableGpu(), 0);
  if (const char* reason = cuda::WhyUnusable(device)) {
    Fail(SLUICE_UNAVAILABLE, "%s needs a GPU, but CUDA is unavailable: %s", name, reason);
  }
  RequireTrial(device, *cpu_);
  gpu_ = cuda::CreateBackend(device, GpuName(device), stream_);
}

void Router::CheckReaches(const Argument& matrix) {
  if (!automatic_ && gpu_ == nullptr) {
    Fail(SLUICE_UNSUPPORTED, "%s is in CUDA memory, but backend %s reads only host memory",
         matrix.name, HostBackend().Name());
  }
  if (matrix.Empty()) return;
  const int device = cuda::DeviceCount() > 0 ? cuda::DeviceOf(matrix.data) : cuda::kAnyDevice;
  if (device == cuda::kNotCudaMemory) {
    Fail(SLUICE_INVALID_ARGUMENT, "%s should be in CUDA memory, but points to host memory",
         matrix.name);
  }
  UseGpu(matrix.name, device);
}

Backend& Router::BackendFor(std::initializer_list<const Argument*> matrices) {
  if ((*matrices.begin())->memory == SLUICE_HOST) return HostBackend();
  for (const Argument* matrix : matrices) CheckReaches(*matrix);
  if (gpu_ != nullptr) return *gpu_;
  return *cpu_;
}

void Router::CheckServes(const char* name, const Weights& weights) {
  if (automatic_) {
    if (weights.device != kOnCpu) UseGpu(name, weights.device);
  } else if (weights.backend != HostBackend().Name()) {
    Fail(
        SLUICE_INVALID_ARGUMENT,
        "%s was made for backend %s, but the context's backend is %s; use one backend, or \"auto\"",
        name, weights.backend, HostBackend().Name());
  }
}

std::unique_ptr<Weights> Router::TryOffload(const Matrix& matrix,
                                            const sluice_weights_options& options) {
  try {
    UseGpu("matrix", cuda::kAnyDevice);
  } catch (const Failure& failure) {
    std::snprintf(offload_warning_, sizeof(offload_warning_),
                  "offload_mib is set, but weights stay on the CPU: %s", failure.message);
    return nullptr;
  }
  if (const char* reason = gpu_->WhyDecline(matrix, options)) {
    std::snprintf(offload_warning_, sizeof(offload_warning_),
                  "offload_mib is set, but some weights stay on the CPU: backend %s %s",
                  gpu_->Name(), reason);
    return nullptr;
  }
  if (!gpu_->HasRoomFor(matrix.rows * matrix.RowBytes())) return nullptr;
  try {
    return gpu_->CreateWeights(matrix, options);
  } catch (const Failure& failure) {
    if (failure.status != SLUICE_OUT_OF_MEMORY) throw;
    return nullptr;
  }
}

PlacedWeights Router::CreateWeights(const Argument& matrix, const sluice_weights_options& options) {
  Backend& backend = BackendFor({&matrix});
  // Borrowed weights stay where they are.
  if (matrix.memory == SLUICE_HOST && options.storage == SLUICE_PACK) {
    if (OffloadBudget::Loan loan = budget_.Take(matrix.rows * matrix.RowBytes())) {
      if (auto stored = TryOffload(matrix, options)) return {std::move(loan), std::move(stored)};
    }
  }
  if (const char* reason = backend.WhyDecline(matrix, options)) {
    Fail(SLUICE_UNSUPPORTED, "backend %s %s", backend.Name(), reason);
  }
  return {nullptr, backend.CreateWeights(matrix, options)};
}

void Router::RunLayers(const Ffn& ffn, const Argument& x, const Argument& out) {
  BackendFor({&x, &out});
  if (!out.Empty()) split_.Run(*cpu_, gpu_.get(), ffn, x, out);
}

void Router::RunLinearGroup(Linear* layers, size_t count, const Matrix& x) {
  Linear apart[kMaxGroupLayers];
  size_t together = 0;
  size_t others = 0;
  for (size_t i = 0; i < count; ++i) {
    if (layers[i].out.Empty()) continue;
    const bool on_cpu = layers[i].weights->device == kOnCpu && x.memory == SLUICE_HOST;
    (on_cpu ? layers[together++] : apart[others++]) = layers[i];
  }
  if (together != 0) cpu_->RunLinearGroup(layers, together, x);
  for (size_t i = 0; i < others; ++i) {
    split_.Run(*cpu_, gpu_.get(), Ffn::Linear(*apart[i].weights), x, apart[i].out);
  }
}

cpu::Cpu& Router::CpuFor(const char* what, const Argument& x) const {
  if (&HostBackend() != cpu_.get()) {
    Fail(SLUICE_UNSUPPORTED, "backend %s has no %s; use a CPU backend and host memory",
         HostBackend().Name(), what);
  }
  if (x.memory != SLUICE_HOST) {
    Fail(SLUICE_UNSUPPORTED, "%s is in CUDA memory, but CUDA has no %s; use host memory", x.name,
         what);
  }
  return *cpu_;
}

}  // namespace sluice
