#include "cuda/gpu.h"

#include <optional>
#include <utility>

#include "backend/buffer.h"
#include "backend/failure.h"
#include "cuda/kernels/kernels.h"
#include "cuda/layers.h"
#include "cuda/runtime.h"
#include "cuda/staging.h"
#include "cuda/weights.h"

namespace sluice::cuda {
namespace {

using Matrices = Staging::Matrices;
using Cut = Staging::Cut;
constexpr size_t kOut = Staging::kOut;

// For scratch, staging and cuBLASLt's kernels.
constexpr size_t kSpareBytes = size_t{1} << 30;

// The capture that `stream` is part of, or 0.
std::optional<unsigned long long> CaptureOf(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  unsigned long long id = 0;
  const cudaError_t error = cudaStreamGetCaptureInfo(stream, &status, &id);
  if (error == cudaErrorStreamCaptureImplicit) {  // the legacy stream, while another is captured
    cudaGetLastError();
    return std::nullopt;
  }
  Check(error, "query a stream");
  return status == cudaStreamCaptureStatusNone ? 0 : id;
}

class CudaBackend final : public Gpu {
 public:
  CudaBackend(int device, const char* name, void* stream) : device_(device), name_(name) {
    state_->queue.stream = static_cast<cudaStream_t>(stream);
  }

  ~CudaBackend() override {
    const DeviceScope scope(device_);
    state_.reset();
  }

  const char* Name() const override { return name_; }
  const char* Warning() const override { return nullptr; }
  void Reserve(size_t /*rows*/, size_t /*cols*/) override {
    Fail(SLUICE_UNSUPPORTED, "backend %s cannot reserve scratch; run each shape once instead",
         name_);
  }
  void Convert(const Matrix& /*x*/, const Matrix& /*out*/) override {
    Fail(SLUICE_UNSUPPORTED, "backend %s cannot convert", name_);
  }
  const char* WhyDecline(const Matrix& matrix,
                         const sluice_weights_options& /*options*/) const override {
    return IsFloat(matrix.dtype) ? nullptr : "does not run block formats";
  }
  int Device() const override { return device_; }

  void SetStream(void* stream) override {
    auto* next = static_cast<cudaStream_t>(stream);
    auto* old = std::exchange(state_->queue.stream, next);  // even if the old one is broken
    if (next == old) return;
    const Selected selected(device_);
    // No order exists between captured work, which runs when its graph is launched, and other work.
    if (CaptureOf(next) == CaptureOf(old)) {
      cudaEvent_t event = nullptr;
      Check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
      cudaError_t error = cudaEventRecord(event, old);
      if (error == cudaSuccess) error = cudaStreamWaitEvent(next, event, 0);
      cudaEventDestroy(event);
      Check(error, "order the new stream after the old");
    }
  }

  bool HasRoomFor(size_t bytes) const override {
    const Selected selected(device_);
    size_t free = 0;
    size_t total = 0;
    Check(cudaMemGetInfo(&free, &total), "ask how much memory is free");
    return free >= SaturatingMulAdd(1, bytes, kSpareBytes);
  }

  void Copy(const Matrix& from, const Matrix& to) override {
    const Selected selected(device_);
    CopyNow(from, to, state_->queue.stream);
  }

  void Activate(sluice_activation f, const Matrix& x, const Matrix& out) override {
    Gate(f, {}, x, {}, out);
  }

  void Gate(sluice_activation f, const Gating& gating, const Matrix& gate, const Matrix& up,
            const Matrix& out) override {
    Matrices all = {gate, up, {}, out};
    if (gate.Dense() && up.Dense() && out.Dense()) {
      for (Matrix& m : all) m = m.Empty() ? m : m.Flat();
    }
    Run(all, Cut::kAnywhere, [&](Queue& queue, const Matrices& m) {
      QueueMap({f, {m[0]}, {m[1]}, gating, false, m[kOut]}, queue.stream);
    });
  }

  void RunSoftmax(const Softmax& softmax, const Matrix& x, const Matrix& out) override {
    const auto column = [&](const int32_t* words) { return ColumnOfWords(words, x.rows); };
    const auto words = [](const Matrix& m) {
      return m.Empty() ? nullptr : reinterpret_cast<const int32_t*>(m.data);
    };
    Run({x, column(softmax.begin), column(softmax.end), out}, Cut::kRows,
        [&](Queue& queue, const Matrices& m) {
          QueueSoftmax({softmax.scale, words(m[1]), words(m[2])}, m[0], m[kOut], queue.stream);
        });
  }

  std::unique_ptr<Weights> CreateWeights(const Matrix& matrix,
                                         const sluice_weights_options& options) override {
    const Selected selected(device_);
    const cudaStream_t stream =
        matrix.memory == SLUICE_CUDA ? state_->queue.stream : state_->staging.Stream();
    return std::make_unique<GpuWeights>(name_, device_, matrix, options, stream);
  }

  void RunLayers(const Ffn& ffn, const Matrix& x, const Matrix& out) override {
    const Matrix apart = x.memory == SLUICE_HOST ? ApartFrom(out, x, host_copy_) : x;
    Run({apart, {}, {}, out}, Cut::kRows,
        [&](Queue& queue, const Matrices& m) { state_->layers.Run(queue, ffn, m[0], m[kOut]); });
  }

 private:
  struct Selected : DeviceScope {
    explicit Selected(int device) : DeviceScope(device) { Check(error(), "select the GPU"); }
  };

  // Destroyed while the device is current.
  struct State {
    Queue queue;
    Staging staging;
    Layers layers;
  };

  template <class Launch>
  void Run(const Matrices& matrices, Cut cut, const Launch& launch) {
    const Selected selected(device_);
    if (matrices[kOut].memory == SLUICE_CUDA) return launch(state_->queue, matrices);
    state_->staging.Carry(matrices, cut, launch);
  }

  int device_;
  const char* name_;
  std::unique_ptr<State> state_ = std::make_unique<State>();
  Buffer host_copy_;
};

}  // namespace

std::unique_ptr<Gpu> CreateBackend(int device, const char* name, void* stream) {
  return std::make_unique<CudaBackend>(device, name, stream);
}

}  // namespace sluice::cuda
