// One call of the library, whose kind and arguments are chosen by a string of bytes.
#ifndef SLUICE_TESTS_FUZZ_CALL_H_
#define SLUICE_TESTS_FUZZ_CALL_H_

#include <functional>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <utility>

#include "tests/mixture.h"
#include "tests/stacks.h"
#include "tests/support/layer.h"

namespace sluice::test {

inline void Require(bool holds, const std::string& promise) {
  if (!holds) throw std::logic_error(promise + "; last error: " + sluice_last_error());
}

class Call {
 public:
  Call(const uint8_t* bytes, size_t size) : next_(bytes), end_(bytes + size) {}

  sluice_status Make();

 private:
  static constexpr size_t kNoFault = 256;

  size_t Below(size_t limit) { return (next_ == end_ ? 0 : *next_++) % limit; }
  int64_t Size(size_t most) {
    return static_cast<int64_t>((Below(256) * 256 + Below(256)) % (most + 1));
  }
  sluice_dtype FloatType() { return kFloatDtypes[Below(3)]; }
  Values Input(sluice_dtype dtype, int64_t cols) {
    return Values::Gaussian(random_, dtype, rows_, cols, 1, Size(3));
  }
  bool Approximate() const { return f_ == SLUICE_FAST_GELU || f_ == SLUICE_FAST_GELU_CDF; }

  // For what CUDA does not have.
  void UseCpu() {
    if (std::exchange(on_gpu_, false)) context_ = Context("cpu", 2);
  }

  // Makes one of a call's views invalid, if this call is to be.
  void Spoil(std::initializer_list<sluice_matrix*> matrices);
  void SpoilHeads(std::initializer_list<sluice_heads*> views);

  // The error of a row is measured against its length too, as few values can cancel.
  sluice_status Judge(sluice_status status, const Values& out, double bound,
                      const std::function<Row(int64_t row)>& exact) const;

  sluice_status Elementwise(bool gated);
  sluice_status Softmax();
  sluice_status Attention();

  // In layer_calls.cc.
  int64_t Inputs();
  // Any format that suits these inputs. It raises `bound` to that format's.
  ExpertSet::Form AnyForm(int64_t inputs, double& bound);
  LoadedLayer Load(int64_t outputs, int64_t inputs, double& bound);
  LoadedStack LoadStack(int32_t count, int64_t outputs, int64_t inputs, double& bound,
                        bool interleaved = false);
  sluice_status Layers(
      size_t kind);  // a linear layer (0), or an FFN without (1) or with (2) a gate
  sluice_status Group();
  sluice_status Slice();
  sluice_status Experts();
  sluice_status Heads();
  sluice_status StackedExperts();

  // In step_calls.cc.
  // Makes the call at once, or records it and replays that.
  sluice_status NowOrReplayed(const std::function<sluice_status()>& call);
  sluice_status Norm();
  sluice_status Arithmetic();
  sluice_status Rope();
  sluice_status Route();
  sluice_status Table();
  sluice_status Recurrent();

  const uint8_t* next_;
  const uint8_t* end_;
  Random random_{Below(256)};
  Context context_{"cpu", 1};
  bool on_gpu_ = false;
  sluice_activation f_ = 0;
  int64_t rows_ = 0;
  size_t fault_ = kNoFault;
  double slack_ = 1;
};

}  // namespace sluice::test

#endif  // SLUICE_TESTS_FUZZ_CALL_H_
