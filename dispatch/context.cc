#include "dispatch/context.h"

#include <algorithm>
#include <cinttypes>

#include "backend/buffer.h"
#include "dispatch/backends.h"
#include "dispatch/errors.h"
#include "dispatch/options.h"
#include "dispatch/trial.h"

using sluice::Argument;
using sluice::Fail;
using sluice::Guard;
using sluice::kOnCpu;
using sluice::Require;
namespace cuda = sluice::cuda;

sluice_weights::~sluice_weights() {
  if (budget != nullptr)
    *budget += stored->outputs * sluice::BytesOf(stored->dtype, stored->inputs);
}

sluice_context::sluice_context(const sluice_context_options& options) {
  const sluice::Choice choice = sluice::ChooseBackend(options.backend);
  automatic_ = choice.automatic;
  cpu_ = sluice::cpu::CreateBackend(choice.cpu_target, options);
  if (choice.device != kOnCpu) {
    gpu_ = cuda::CreateBackend(choice.device, sluice::GpuName(choice.device), stream_);
  }
  if (automatic_ && options.offload_mib != 0) {
    offload_bytes_ = std::make_shared<std::atomic<size_t>>(
        options.offload_mib < 0 ? SIZE_MAX
                                : sluice::SaturatingMulAdd(options.offload_mib, 1 << 20));
  }
}

void sluice_context::Reserve(int64_t rows, int64_t cols) {
  if (rows < 0 || cols < 0) {
    Fail(SLUICE_INVALID_ARGUMENT,
         "rows is %" PRId64 " and cols is %" PRId64 "; neither may be negative", rows, cols);
  }
  if (!automatic_ && gpu_ != nullptr) {
    Fail(SLUICE_UNSUPPORTED, "backend %s cannot reserve scratch; run each shape once instead",
         Name());
  }
  cpu_->Reserve(rows, cols);
}

void sluice_context::SetStream(void* stream) {
  if (gpu_ != nullptr) gpu_->SetStream(stream);
  stream_ = stream;
}

void sluice_context::UseGpu(const char* name, int device) {
  if (gpu_ != nullptr) {
    if (device == cuda::kAnyDevice || device == gpu_->Device()) return;
    Fail(SLUICE_INVALID_ARGUMENT, "%s is on cuda:%d, but this context's one GPU is %s", name,
         device, gpu_->Name());
  }
  if (device == cuda::kAnyDevice) device = std::max(sluice::FirstUsableGpu(), 0);
  if (const char* reason = cuda::WhyUnusable(device)) {
    Fail(SLUICE_UNAVAILABLE, "%s is in CUDA memory, but CUDA is unavailable: %s", name, reason);
  }
  sluice::RequireTrial(device, *cpu_);
  gpu_ = cuda::CreateBackend(device, sluice::GpuName(device), stream_);
}

void sluice_context::CheckReaches(const Argument& matrix) {
  if (!automatic_ && gpu_ == nullptr) {
    Fail(SLUICE_UNSUPPORTED, "%s is in CUDA memory, but backend %s reads only host memory",
         matrix.name, Name());
  }
  if (matrix.Empty()) return;
  const int device = cuda::DeviceCount() > 0 ? cuda::DeviceOf(matrix.data) : cuda::kAnyDevice;
  if (device == cuda::kNotCudaMemory) {
    Fail(SLUICE_INVALID_ARGUMENT, "%s should be in CUDA memory, but points to host memory",
         matrix.name);
  }
  UseGpu(matrix.name, device);
}

sluice::Backend& sluice_context::BackendFor(std::initializer_list<const Argument*> matrices) {
  if ((*matrices.begin())->memory == SLUICE_HOST) {
    if (automatic_ || gpu_ == nullptr) return *cpu_;
    return *gpu_;
  }
  for (const Argument* matrix : matrices) CheckReaches(*matrix);
  if (gpu_ != nullptr) return *gpu_;
  return *cpu_;
}

void sluice_context::CheckServes(const char* name, const sluice::Weights& weights) {
  if (automatic_) {
    if (weights.device != kOnCpu) UseGpu(name, weights.device);
  } else if (weights.backend != Name()) {
    Fail(
        SLUICE_INVALID_ARGUMENT,
        "%s was made for backend %s, but the context's backend is %s; use one backend, or \"auto\"",
        name, weights.backend, Name());
  }
}

// Null if the budget or the GPU is full, or there is no GPU to trust.
std::unique_ptr<sluice_weights> sluice_context::TryOffload(const sluice::Matrix& matrix,
                                                           const sluice_weights_options& options) {
  const size_t bytes = matrix.rows * matrix.RowBytes();
  if (offload_bytes_ == nullptr || options.storage != SLUICE_PACK || bytes > *offload_bytes_) {
    return nullptr;
  }
  try {
    UseGpu("matrix", cuda::kAnyDevice);
  } catch (const sluice::Failure&) {
    return nullptr;
  }
  if (!gpu_->HasRoomFor(bytes)) return nullptr;
  auto weights = std::make_unique<sluice_weights>();
  try {
    weights->stored = gpu_->CreateWeights(matrix, options);
  } catch (const sluice::Failure& failure) {
    if (failure.status != SLUICE_OUT_OF_MEMORY) throw;
    return nullptr;
  }
  *offload_bytes_ -= bytes;
  weights->budget = offload_bytes_;
  return weights;
}

std::unique_ptr<sluice_weights> sluice_context::CreateWeights(
    const Argument& matrix, const sluice_weights_options& options) {
  sluice::Backend& backend = BackendFor({&matrix});
  if (!sluice::IsFloat(matrix.dtype)) {
    if (&backend != cpu_.get() || matrix.memory != SLUICE_HOST) {
      Fail(SLUICE_UNSUPPORTED,
           "matrix has dtype %s, which CUDA does not run; use host memory, and \"auto\" or a CPU "
           "backend",
           sluice::DtypeName(matrix.dtype));
    }
  } else if (matrix.memory == SLUICE_HOST) {
    if (auto offloaded = TryOffload(matrix, options)) return offloaded;
  }
  auto weights = std::make_unique<sluice_weights>();
  weights->stored = backend.CreateWeights(matrix, options);
  return weights;
}

void sluice_context::RunLayers(const sluice::Ffn& ffn, const Argument& x, const Argument& out) {
  BackendFor({&x, &out});
  if (!out.Empty()) split_.Run(*cpu_, gpu_.get(), ffn, x, out);
}

sluice_status sluice_context_create(const sluice_context_options* options, sluice_context** out) {
  return Guard(__func__, [&] {
    Require("out", out) = nullptr;
    *out = new sluice_context(sluice::ReadOptions(options));
  });
}

void sluice_context_destroy(sluice_context* context) { delete context; }

const char* sluice_context_backend(const sluice_context* context) {
  const char* name = nullptr;
  Guard(__func__, [&] { name = Require("context", context).Name(); });
  return name;
}

int32_t sluice_context_threads(const sluice_context* context) {
  int32_t threads = 0;
  Guard(__func__, [&] { threads = Require("context", context).threads(); });
  return threads;
}

sluice_status sluice_context_set_stream(sluice_context* context, void* stream) {
  return Guard(__func__, [&] { Require("context", context).SetStream(stream); });
}

sluice_status sluice_context_reserve(sluice_context* context, int64_t rows, int64_t cols) {
  return Guard(__func__, [&] { Require("context", context).Reserve(rows, cols); });
}
