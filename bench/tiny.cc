// Subnormal, tiny and zero inputs, each beside usual ones. A name is tiny/GROUP/CASE/INPUTS, and
// the report divides the rate on usual inputs by each of the others.

#include <functional>
#include <initializer_list>
#include <memory>
#include <string>

#include "backend/activation_list.h"
#include "bench/bench.h"
#include "bench/peers.h"
#include "tests/support/layer.h"
#include "tests/support/values.h"

namespace sluice::bench {
namespace {

using test::Values;

// Gaussian values, of which about one in `every` is multiplied by `scale`.
struct Inputs {
  const char* name;
  float scale;
  unsigned every;
};
constexpr Inputs kUsual = {"usual", 1, 1};
constexpr Inputs kTiny = {"1e-20", 1e-20f, 1};
constexpr Inputs kSubnormal = {"1e-40", 1e-40f, 1};
constexpr Inputs kSomeSubnormal = {"1%", 1e-40f, 100};
constexpr Inputs kZeros = {"zeros", 0, 1};

std::shared_ptr<Values> Make(const Inputs& inputs, int64_t rows, int64_t cols) {
  test::Random random(1);
  auto x = std::make_shared<Values>(SLUICE_F32, rows, cols);
  for (int64_t i = 0; i < rows * cols; ++i) {
    const float scale = random.Bits() % inputs.every == 0 ? inputs.scale : 1;
    x->Set(i / cols, i % cols, scale * random.Gaussian());
  }
  return x;
}

// Registers call(x, out), with an x of rows by cols, for each of `kinds`.
void AddCase(const std::string& name, std::initializer_list<Inputs> kinds, int64_t rows,
             int64_t cols, const std::function<void(const Values&, const Values&)>& call) {
  const auto out = std::make_shared<Values>(SLUICE_F32, rows, cols);
  for (const Inputs& inputs : kinds) {
    const auto x = Make(inputs, rows, cols);
    Add("tiny/" + name + "/" + inputs.name, static_cast<double>(rows * cols), "inputs",
        [=] { return [=] { call(*x, *out); }; });
  }
}

void AddLayer(const std::string& group, std::initializer_list<Inputs> kinds, sluice_dtype dtype,
              sluice_precision precision) {
  constexpr int64_t kSize = 1024;
  test::Random random(2);
  const auto weights = std::make_shared<Weights>(
      test::Layer(random, dtype, kSize, kSize).Load(OneThread(), SLUICE_PACK, precision));
  for (const int64_t rows : {1, 32}) {
    AddCase(
        group + "/" + test::Name(dtype) + "x" + std::to_string(rows), kinds, rows, kSize,
        [weights](const Values& x, const Values& out) { OneThread().Linear(*weights, x, out); });
  }
}

}  // namespace

void AddTinyInputs() {
  const std::initializer_list<Inputs> small = {kUsual, kTiny, kSubnormal};
  for (const auto& [f, name] : kActivations) {
    AddCase(std::string("activation/") + name, small, 1, kElements,
            [f = f](const Values& x, const Values& out) { OneThread().Activate(f, x, out); });
  }
  const auto up = Make(kUsual, 1, kElements);
  AddCase("gate/Silu", small, 1, kElements,
          [up](const Values& x, const Values& out) { OneThread().Gate(SLUICE_SILU, x, *up, out); });
  AddCase("softmax/f32", small, 1, kElements,
          [](const Values& x, const Values& out) { OneThread().Softmax(x, out); });
  for (const sluice_dtype dtype : {SLUICE_F32, SLUICE_F16}) {
    AddLayer("float-layer", {kUsual, kSubnormal, kSomeSubnormal}, dtype, SLUICE_PRECISION_FULL);
  }
  for (const sluice_dtype dtype : {SLUICE_Q8_0, SLUICE_Q4_K}) {
    AddLayer("block-layer", {kUsual, kSubnormal, kZeros}, dtype, SLUICE_PRECISION_FAST);
  }
}

}  // namespace sluice::bench
