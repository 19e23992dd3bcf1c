#include "cpu/cpu.h"

#include <algorithm>

#include "cpu/attention.h"
#include "cpu/convert.h"
#include "cpu/elementwise.h"
#include "cpu/layers.h"
#include "cpu/softmax.h"
#include "cpu/storage.h"
#include "cpu/targets.h"
#include "cpu/threads/team.h"

namespace sluice::cpu {
namespace {

class CpuBackend final : public Cpu {
 public:
  CpuBackend(const Target& target, const sluice_context_options& options)
      : target_(target), team_(options) {}

  const char* Name() const override { return target_.name; }
  const char* Warning() const override {
    if (const char* about_threads = team_.Warning()) return about_threads;
    // A context has a lower target than the first only if its user named that one.
    return &target_ == &GetTarget(0) ? MissingTargetWarning() : nullptr;
  }
  int32_t Threads() const override { return static_cast<int32_t>(team_.size()); }

  void Reserve(size_t rows, size_t cols) override {
    scratch_.Reserve(
        std::max({MaxLayerScratch(team_, rows, cols), MaxExpertScratch(team_, rows, cols),
                  MaxSoftmaxScratch(team_, rows, cols)}),
        "scratch");
    team_.Start();
  }

  void Activate(sluice_activation f, const Matrix& x, const Matrix& out) override {
    MapInParallel(team_, ActivationMap(target_, f, x.dtype), x, x, out);
  }

  void Gate(sluice_activation f, const Gating& gating, const Matrix& gate, const Matrix& up,
            const Matrix& out) override {
    MapInParallel(team_, GateMap(target_, f, gating, gate.dtype), gate, up, out);
  }

  std::unique_ptr<Weights> CreateWeights(const Matrix& matrix,
                                         const sluice_weights_options& options) override {
    return cpu::CreateWeights(target_, team_, matrix, options);
  }

  Stack* CreateStack(const Matrices& matrices, const Matrix& biases,
                     const sluice_weights_options& options) override {
    return cpu::CreateStack(target_, team_, matrices, biases, options);
  }

  void RunSoftmax(const Softmax& softmax, const Matrix& x, const Matrix& out) override {
    cpu::RunSoftmax(target_, team_, scratch_, softmax, x, out);
  }

  void Convert(const Matrix& x, const Matrix& out) override {
    cpu::Convert(target_, team_, x, out);
  }

  void RunLayers(const Ffn& ffn, const Matrix& x, const Matrix& out) override {
    if (ffn.up != nullptr) return RunFfn(team_, scratch_, ffn, x, out);
    const Linear layer{ffn.down, out};
    RunLinears(team_, scratch_, &layer, 1, x);
  }

  void RunLinearGroup(const Linear* layers, size_t count, const Matrix& x) override {
    RunLinears(team_, scratch_, layers, count, x);
  }

  void RunExperts(const Mixture& mixture, const Matrix& x, const Matrix& out) override {
    cpu::RunExperts(target_, team_, scratch_, mixture, x, out);
  }

  void RunHeads(const Stack& stack, const Heads& x, const Heads& out) override {
    cpu::RunHeads(team_, scratch_, stack, x, out);
  }

  void Attend(const Attention& attention) override {
    RunAttention(target_, team_, scratch_, attention);
  }

  void ReserveAttention(size_t heads, size_t size) override {
    scratch_.Reserve(MaxAttentionScratch(team_, heads, size), "scratch");
    team_.Start();
  }

 private:
  const Target& target_;
  Team team_;
  Buffer scratch_;
};

}  // namespace

std::unique_ptr<Cpu> CreateBackend(size_t target_index, const sluice_context_options& options) {
  return std::make_unique<CpuBackend>(GetTarget(target_index), options);
}

}  // namespace sluice::cpu
