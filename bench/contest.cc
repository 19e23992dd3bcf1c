// Sluice's activations and its peers', on one thread, in cache, each with its error beside its
// speed.

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "backend/activation_list.h"
#include "bench/bench.h"
#include "bench/peers.h"
#include "tests/support/exact.h"
#include "tests/support/values.h"

namespace sluice::bench {
namespace {

using test::Values;

template <class Function>
Contender Libm(sluice_activation f, Function function) {
  return {"libm", f,
          [=](const float* x, float* out) { std::transform(x, x + kElements, out, function); }};
}

std::vector<Contender> Contenders() {
  std::vector<Contender> all;
  for (const NamedActivation& activation : kActivations) {
    all.push_back({"Sluice", activation.f, [f = activation.f](const float* x, float* out) {
                     OneThread().Activate(f, View(x, 1, kElements), View(out, 1, kElements));
                   }});
  }
  AddVectorMath(all);
  AddOneDnn(all);
  all.push_back(Libm(SLUICE_TANH, [](float x) { return std::tanh(x); }));
  all.push_back(Libm(SLUICE_GELU, [](float x) {
    return 0.5f * x * (1 + std::tanh(x * (0.79788456f + 0.035677408f * x * x)));
  }));
  all.push_back(
      Libm(SLUICE_GELU_ERF, [](float x) { return 0.5f * x * (1 + std::erf(x * 0.70710678f)); }));
  all.push_back(Libm(SLUICE_SILU, [](float x) { return x / (1 + std::exp(-x)); }));
  std::stable_sort(all.begin(), all.end(),
                   [](const Contender& a, const Contender& b) { return a.f < b.f; });
  return all;
}

struct Errors {
  double ulp = 0;
  double absolute = 0;
};

// The worst on evenly spaced inputs in [low, low + width).
Errors ErrorsOn(const Contender& contender, float low, float width) {
  std::vector<float> x(kElements), y(kElements);
  for (size_t i = 0; i < kElements; ++i)
    x[i] = low + width * (static_cast<float>(i) + 0.37f) / kElements;
  contender.run(x.data(), y.data());
  Errors worst;
  for (size_t i = 0; i < kElements; ++i) {
    const double exact = test::Exact(contender.f, x[i]);
    const double error = std::fabs(y[i] - exact);
    worst = {std::max(worst.ulp, error / test::Ulp(exact)), std::max(worst.absolute, error)};
  }
  return worst;
}

// The worst error on [-3, 9]; and for Gelu, "ULP at X" for each quarter from -9, for the plot.
std::map<std::string, double> ErrorCounters(const Contender& contender) {
  const bool fast = contender.f == SLUICE_FAST_GELU || contender.f == SLUICE_FAST_GELU_CDF;
  const bool plotted = contender.f == SLUICE_GELU;
  std::map<std::string, double> counters;
  double& worst = counters[fast ? kAbsolute : kUlp];
  for (int quarter = plotted ? -36 : -12; quarter < 36; ++quarter) {
    const float low = static_cast<float>(quarter) / 4;
    const Errors errors = ErrorsOn(contender, low, 0.25f);
    if (low >= -3) worst = std::max(worst, fast ? errors.absolute : errors.ulp);
    if (plotted) counters["ULP at " + std::to_string(low + 0.125)] = errors.ulp;
  }
  return counters;
}

}  // namespace

void AddContest() {
  for (const Contender& contender : Contenders()) {
    const auto prepare = [run = contender.run] {
      test::Random random(1);
      const auto x =
          std::make_shared<Values>(Values::Gaussian(random, SLUICE_F32, 1, kElements, 2));
      const auto out = std::make_shared<Values>(SLUICE_F32, 1, kElements);
      return [=] { run(x->floats(), const_cast<float*>(out->floats())); };
    };
    Add(std::string("contest/") + kActivations[contender.f].name + "/" + contender.library,
        kElements, "elements", prepare, ErrorCounters(contender));
  }
}

}  // namespace sluice::bench
