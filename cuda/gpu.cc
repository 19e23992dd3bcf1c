#include "cuda/gpu.h"

#include "backend/buffer.h"
#include "backend/failure.h"
#include "cuda/caller_stream.h"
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

class CudaBackend final : public Gpu {
 public:
  CudaBackend(int device, const char* name, void* stream) : device_(device), name_(name) {
    const Selected selected(device_);
    state_ = std::make_unique<State>(device, static_cast<cudaStream_t>(stream));
  }

  ~CudaBackend() override {
    const DeviceScope scope(device_);
    state_.reset();
  }

  const char* Name() const override { return name_; }
  const char* Warning() const override { return state_->blas.Warning(); }
  int DeviceIndex() const override { return device_; }

  void Reserve(size_t /*rows*/, size_t /*cols*/) override {
    Fail(SLUICE_UNSUPPORTED, "backend %s cannot reserve scratch; run each shape once instead",
         name_);
  }

  void SetStream(void* stream) override {
    const Selected selected(device_);
    state_->caller.Set(static_cast<cudaStream_t>(stream));
  }

  void ReleaseStream() override {
    const Selected selected(device_);
    state_->caller.Release();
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
    CopyNow(from, to, state_->caller.Get());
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

  void Convert(const Matrix& x, const Matrix& out) override {
    if (x.dtype == SLUICE_F8_E4M3) {
      Fail(SLUICE_UNSUPPORTED, "backend %s has no F8_E4M3; convert it on a CPU", name_);
    }
    Matrices all = {x, {}, {}, out};
    if (x.Dense() && out.Dense()) all = {x.Flat(), {}, {}, out.Flat()};
    Run(all, Cut::kAnywhere, [&](Queue& queue, const Matrices& m) {
      if (IsBlockFormat(x.dtype)) return QueueDecode({m[0]}, 0, 0, m[kOut], queue.stream);
      if (IsBlockFormat(out.dtype)) return QueueQuantize(m[0], m[kOut], queue.stream);
      QueueMap({kIdentity, {m[0]}, {}, {}, false, m[kOut]}, queue.stream);
    });
  }

  const char* WhyDecline(const Matrix& matrix,
                         const sluice_weights_options& options) const override {
    if (matrix.dtype == SLUICE_F8_E4M3) return "has no F8_E4M3; convert it to bf16 on a CPU";
    if (options.transposed != 0) return "takes no transposed weights; give it [outputs, inputs]";
    if (options.interleaved != 0) return "takes no interleaved weights; give it gate and up apart";
    if (options.borrowed_bias != nullptr) return "cannot borrow a bias; give it as bias";
    if (options.storage != SLUICE_BORROW || matrix.memory == SLUICE_CUDA) return nullptr;
    return "cannot borrow host memory; pack the matrix, or put it in CUDA memory";
  }

  std::unique_ptr<Weights> CreateWeights(const Matrix& matrix,
                                         const sluice_weights_options& options) override {
    const Selected selected(device_);
    const cudaStream_t stream =
        matrix.memory == SLUICE_CUDA ? state_->caller.Get() : state_->staging.Stream();
    return std::make_unique<GpuWeights>(name_, device_, matrix, options, stream);
  }

  void RunLayers(const Ffn& ffn, const Matrix& x, const Matrix& out) override {
    const Matrix apart = x.memory == SLUICE_HOST ? ApartFrom(out, x, host_copy_) : x;
    Run({apart, {}, {}, out}, Cut::kRows, [&](Queue& queue, const Matrices& m) {
      // A call on host memory has finished when it returns, and needs no mark.
      const auto mark = [&] { out.memory == SLUICE_CUDA ? state_->caller.Mark() : void(); };
      try {
        QueueLayers(queue, state_->device, state_->blas, ffn, m[0], m[kOut]);
      } catch (...) {
        mark();  // some kernels may have been queued
        throw;
      }
      mark();
    });
  }

 private:
  struct Selected : DeviceScope {
    explicit Selected(int device) : DeviceScope(device) { Check(error(), "select the GPU"); }
  };

  // Made and destroyed while the device is current.
  struct State {
    State(int index, cudaStream_t stream) : device(index), blas(index), caller(index, stream) {}

    Device device;
    Blas blas;
    Staging staging;
    Queue queue;
    CallerStream caller;  // last, so that it waits for the queue before the scratch is freed
  };

  template <class Launch>
  void Run(const Matrices& matrices, Cut cut, const Launch& launch) {
    const Selected selected(device_);
    if (matrices[kOut].memory == SLUICE_HOST) return state_->staging.Carry(matrices, cut, launch);
    state_->queue.stream = state_->caller.Get();
    launch(state_->queue, matrices);
  }

  int device_;
  const char* name_;
  std::unique_ptr<State> state_;
  Buffer host_copy_;
};

}  // namespace

std::unique_ptr<Gpu> CreateBackend(int device, const char* name, void* stream) {
  return std::make_unique<CudaBackend>(device, name, stream);
}

}  // namespace sluice::cuda
