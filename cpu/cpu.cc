#include "cpu/cpu.h"

#include "cpu/elementwise.h"
#include "cpu/layers.h"
#include "cpu/softmax.h"
#include "cpu/targets.h"
#include "cpu/team.h"
#include "cpu/weights.h"

namespace sluice::cpu {
namespace {

class CpuBackend final : public Backend {
 public:
  CpuBackend(const Target& target, int32_t threads) : target_(target), team_(threads) {}

  const char* Name() const override { return target_.name; }

  void Activate(sluice_activation f, const Matrix& x, const Matrix& out) override {
    MapInParallel(team_, ActivationMap(target_, f, x.dtype), x, x, out);
  }

  void Gate(sluice_activation f, const Gating& gating, const Matrix& gate, const Matrix& up,
            const Matrix& out) override {
    MapInParallel(team_, GateMap(target_, f, gating, gate.dtype), gate, up, out);
  }

  std::unique_ptr<Weights> CreateWeights(const Matrix& matrix,
                                         const sluice_weights_options& options) override {
    return std::make_unique<CpuWeights>(target_, team_, matrix, options);
  }

  void RunSoftmax(const Softmax& softmax, const Matrix& x, const Matrix& out) override {
    cpu::RunSoftmax(target_, team_, scratch_, softmax, x, out);
  }

  void RunLayers(const Ffn& ffn, const Matrix& x, const Matrix& out) override {
    cpu::RunLayers(team_, scratch_, ffn, x, out);
  }

 private:
  const Target& target_;
  Team team_;
  Buffer scratch_;
};

}  // namespace

std::unique_ptr<Backend> CreateBackend(size_t target_index, int32_t threads) {
  return std::make_unique<CpuBackend>(GetTarget(target_index), threads);
}

}  // namespace sluice::cpu
