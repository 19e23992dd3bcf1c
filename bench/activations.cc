// Activations and gates on one thread, in cache.

#include <memory>
#include <string>

#include "backend/activation_list.h"
#include "bench/bench.h"
#include "bench/yardsticks.h"
#include "tests/support/values.h"

namespace sluice::bench {
namespace {

using test::Values;

constexpr int64_t kElements = 4096;

struct Operands {
  explicit Operands(sluice_dtype dtype, test::Random random = test::Random(1))
      : x(Values::Gaussian(random, dtype, 1, kElements, 2)),
        up(Values::Gaussian(random, dtype, 1, kElements)),
        out(dtype, 1, kElements) {}

  Values x, up, out;
};

template <class Call>
void AddInCache(const std::string& name, sluice_dtype dtype, Call call) {
  Add(name, kElements, "elements",
      [=] { return [call, operands = std::make_shared<Operands>(dtype)] { call(*operands); }; });
}

}  // namespace

void AddActivations() {
  AddInCache("baseline/Gelu", SLUICE_F32, [gelu = GetYardsticks().gelu](const Operands& o) {
    gelu(o.x.floats(), const_cast<float*>(o.out.floats()), kElements);
  });
  for (const NamedActivation& activation : kActivations) {
    const sluice_activation f = activation.f;
    for (const sluice_dtype dtype : test::kFloatDtypes) {
      if (dtype != SLUICE_F32 && f != SLUICE_GELU) continue;
      const std::string name = std::string(activation.name) + "/" + test::Name(dtype);
      AddInCache("activate/" + name, dtype,
                 [f](const Operands& o) { OneThread().Activate(f, o.x, o.out); });
      if (f != SLUICE_GELU && f != SLUICE_SILU) continue;
      AddInCache("gate/" + name, dtype,
                 [f](const Operands& o) { OneThread().Gate(f, o.x, o.up, o.out); });
    }
  }
}

}  // namespace sluice::bench
