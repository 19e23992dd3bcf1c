// Sluice's activations away from the contest's one case: gated, narrow, small, large and unusual.

#include <memory>
#include <string>
#include <tuple>
#include <utility>

#include "backend/activation_list.h"
#include "bench/bench.h"
#include "bench/peers.h"
#include "bench/yardsticks.h"
#include "tests/support/values.h"

namespace sluice::bench {
namespace {

using test::Values;

// x is Gaussian around `centre`.
struct Operands {
  Operands(sluice_dtype dtype, int64_t count, float centre = 0, float spread = 2)
      : x(dtype, 1, count), up(dtype, 1, count), out(dtype, 1, count) {
    test::Random random(1);
    for (int64_t i = 0; i < count; ++i) {
      x.Set(0, i, centre + spread * random.Gaussian());
      up.Set(0, i, random.Gaussian());
    }
  }

  Values x, up, out;
};

template <class Call, class... Shape>
void AddOn(const std::string& name, double amount, const char* unit, Call call, Shape... shape) {
  const auto operands = std::make_shared<std::unique_ptr<Operands>>();  // made at first use
  Add(name, amount, unit, [=] {
    if (*operands == nullptr) *operands = std::make_unique<Operands>(shape...);
    return [call, o = operands->get()] { call(*o); };
  });
}

auto Activation(Context& context, sluice_activation f) {
  return [&context, f](const Operands& o) { context.Activate(f, o.x, o.out); };
}

void AddGates() {
  for (const sluice_activation f : {SLUICE_GELU, SLUICE_SILU}) {
    const std::string name = std::string("gate/") + kActivations[f].name;
    const auto fused = [f](const Operands& o) { OneThread().Gate(f, o.x, o.up, o.out); };
    const auto apart = [f, multiply = GetYardsticks().multiply](const Operands& o) {
      OneThread().Activate(f, o.x, o.out);
      multiply(o.out.floats(), o.up.floats(), const_cast<float*>(o.out.floats()), kElements);
    };
    AddOn(name + "/fused", kElements, "elements", fused, SLUICE_F32, kElements);
    AddOn(name + "/apart", kElements, "elements", apart, SLUICE_F32, kElements);
  }
}

// Where a formula clamps. tiny.cc has the inputs near zero.
void AddRanges() {
  for (const auto& [f, function] : kActivations) {
    for (const auto& [range, centre, spread] : {std::tuple{"huge", 0.0f, 1e37f},
                                                {"near-10", -9.93f, 0.03f},
                                                {"near-13", -12.95f, 0.1f},
                                                {"near-44", -43.7f, 0.1f},
                                                {"near-86", -86, 0.7f}}) {
      AddOn(std::string("range/") + function + "/" + range, kElements, "elements",
            Activation(OneThread(), f), SLUICE_F32, kElements, centre, spread);
    }
  }
}

void AddLatencies() {
  constexpr size_t kChain = 1000;
  const Yardsticks& yardsticks = GetYardsticks();
  for (const auto& [order, chain] : {std::pair{"horner", yardsticks.chain_horner},
                                     {"products", yardsticks.chain_products},
                                     {"fused", yardsticks.chain_fused}}) {
    Add(std::string("latency/Gelu/") + order, kChain, "dependent calls",
        [chain = chain] { return [chain] { chain(kChain); }; });
  }
}

}  // namespace

void AddActivations() {
  AddGates();
  for (const sluice_dtype dtype : {SLUICE_F16, SLUICE_BF16}) {
    AddOn(std::string("narrow/Gelu/") + test::Name(dtype), kElements, "elements",
          Activation(OneThread(), SLUICE_GELU), dtype, kElements);
  }
  AddOn("small/Gelu", 1, "calls on 64", Activation(AllThreads(), SLUICE_GELU), SLUICE_F32, 64);
  constexpr int64_t kLarge = (256 << 20) / sizeof(float);
  AddOn("large/Gelu", kLarge * sizeof(float), "bytes mapped", Activation(AllThreads(), SLUICE_GELU),
        SLUICE_F32, kLarge);
  AddOn(
      "softmax/f32", kElements, "elements",
      [](const Operands& o) { OneThread().Softmax(o.x, o.out); }, SLUICE_F32, kElements);
  AddRanges();
  AddLatencies();
}

}  // namespace sluice::bench
