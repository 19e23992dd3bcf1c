#include "cpu/cpu.h"

#include <algorithm>
#include <utility>

#include "cpu/attention.h"
#include "cpu/convert.h"
#include "cpu/elementwise.h"
#include "cpu/layers.h"
#include "cpu/queue.h"
#include "cpu/recurrent/stages.h"
#include "cpu/rows/steps.h"
#include "cpu/softmax.h"
#include "cpu/storage.h"
#include "cpu/targets.h"

namespace sluice::cpu {
namespace {

class CpuBackend final : public Cpu {
 public:
  CpuBackend(const Target& target, const sluice_context_options& options)
      : queue_(target, options) {}

  const char* Name() const override { return queue_.target.name; }
  const char* Warning() const override {
    if (const char* about_threads = queue_.team.Warning()) return about_threads;
    // A context has a lower target than the first only if its user named that one.
    return &queue_.target == &GetTarget(0) ? MissingTargetWarning() : nullptr;
  }
  int32_t Threads() const override { return static_cast<int32_t>(queue_.team.size()); }

  void Reserve(size_t rows, size_t cols) override {
    const size_t threads = queue_.team.size();
    size_t reserved_bytes = 0;
    for (const Needs& needs :
         {MostLayerNeeds(threads, rows, cols), MostExpertNeeds(threads, rows, cols),
          MostSoftmaxNeeds(threads, rows, cols)}) {
      reserved_bytes = std::max(reserved_bytes, needs.Bytes(threads));
    }
    Prepare(reserved_bytes);
  }

  void Activate(sluice_activation f, const Matrix& x, const Matrix& out) override {
    RunMap(queue_, ActivationMap(queue_.target, f, x.dtype), x, x, out);
  }

  void Gate(sluice_activation f, const Gating& gating, const Matrix& gate, const Matrix& up,
            const Matrix& out) override {
    RunMap(queue_, GateMap(queue_.target, f, gating, gate.dtype), gate, up, out);
  }

  std::unique_ptr<Weights> CreateWeights(const Matrix& matrix,
                                         const sluice_weights_options& options) override {
    return cpu::CreateWeights(queue_.target, queue_.team, matrix, options);
  }

  Stack* CreateStack(const Matrices& matrices, const Matrix& biases,
                     const sluice_weights_options& options) override {
    return cpu::CreateStack(queue_.target, queue_.team, matrices, biases, options);
  }

  void RunSoftmax(const Softmax& softmax, const Matrix& x, const Matrix& out) override {
    cpu::RunSoftmax(queue_, softmax, x, out);
  }

  void Convert(const Matrix& x, const Matrix& out) override {
    cpu::Convert(queue_, x, {}, out, {});
  }

  void RunLayers(const Ffn& ffn, const Matrix& x, const Matrix& out) override {
    if (ffn.up != nullptr) return RunFfn(queue_, ffn, x, out);
    const Linear layer{ffn.down, out};
    RunLinears(queue_, &layer, 1, x);
  }

  void RunLinearGroup(const Linear* layers, size_t count, const Matrix& x) override {
    RunLinears(queue_, layers, count, x);
  }

  void RunExperts(const Mixture& mixture, const Matrix& x, const Matrix& out) override {
    cpu::RunExperts(queue_, mixture, x, out);
  }

  void RunHeads(const Stack& stack, const Heads& x, const Heads& out) override {
    cpu::RunHeads(queue_, stack, x, out);
  }

  void Attend(const Attention* sequences, size_t count) override {
    RunAttention(queue_, sequences, count);
  }

  void ReserveAttention(size_t heads, size_t size) override {
    Prepare(MostAttentionNeeds(heads, size).Bytes(queue_.team.size()));
  }

  void ConvertRows(const Matrix& x, const RowList& from, const Matrix& out,
                   const RowList& to) override {
    cpu::Convert(queue_, x, from, out, to);
  }
  void RunNorm(const Norm& norm) override { cpu::RunNorm(queue_, norm); }
  void RunAdd(const Matrix& x, const Matrix& y, const Matrix& out) override {
    cpu::RunAdd(queue_, x, y, out);
  }
  void RunScale(float factor, float cap, const Matrix& x, const Matrix& out) override {
    cpu::RunScale(queue_, factor, cap, x, out);
  }
  void RunAngles(const sluice_angle_options& options, const int32_t* positions,
                 const Matrix& out) override {
    cpu::RunAngles(queue_, options, positions, out);
  }
  void RunRope(const Rope& rope) override { cpu::RunRope(queue_, rope); }
  void RunRecurrence(const Recurrence& r) override { cpu::RunRecurrence(queue_, r); }
  void RunConvolution(const Convolution& c) override { cpu::RunConvolution(queue_, c); }
  void RunRouter(const TopK& router) override { cpu::RunRouter(queue_, router); }

  void RunTasks(size_t count, sluice_task task, void* data) override {
    queue_.Submit({0, 0, count > 1}, [=](Worker& worker, Scratch /*none*/) {
      worker.Phase(count, [&](size_t i) { task(data, static_cast<int32_t>(i)); });
    });
  }

  void BeginRecording() override {
    queue_.recording = std::make_unique<Recording>();
    queue_.recording->backend = Name();
    queue_.recording->threads = queue_.team.size();
  }

  RecordingPtr EndRecording(bool wanted) override {
    RecordingPtr recording(queue_.recording.release());
    if (!wanted) return nullptr;
    const Needs& needs = recording->needs;
    queue_.scratch.Reserve(needs.Bytes(needs.parallel ? queue_.team.size() : 1), "scratch");
    if (needs.parallel && !queue_.team.IsLent()) queue_.team.Start();
    return recording;
  }

  bool IsRecording() const override { return queue_.recording != nullptr; }

  void Keep(std::shared_ptr<const void> object) override {
    queue_.recording->kept.push_back(std::move(object));
  }

  void Replay(const Recording& recording) override {
    if (recording.backend != Name() || recording.threads < queue_.team.size()) {
      Fail(
          SLUICE_INVALID_ARGUMENT,
          "recording was made for backend %s and up to %zu threads, but the context has %s and %zu",
          recording.backend, recording.threads, Name(), queue_.team.size());
    }
    recording.meetings = RunStages(queue_.team, queue_.scratch, recording.needs,
                                   recording.stages.data(), recording.stages.size());
  }

 private:
  void Prepare(size_t scratch_bytes) {
    queue_.scratch.Reserve(scratch_bytes, "scratch");
    queue_.team.Start();
  }

  Queue queue_;
};

}  // namespace

void RecordingDeleter::operator()(const Recording* recording) const { delete recording; }

size_t PhasesOf(const Recording& recording) { return recording.meetings; }

std::unique_ptr<Cpu> CreateBackend(size_t target_index, const sluice_context_options& options) {
  return std::make_unique<CpuBackend>(GetTarget(target_index), options);
}

}  // namespace sluice::cpu
