// The activations' values: docs/numerics.md, on a sample. tools/sweep tries every input.

#include <cfloat>
#include <cmath>
#include <vector>

#include "tests/fixture.h"
#include "tests/support/scalar.h"
#include "tests/worst_inputs.h"

namespace sluice::test {
namespace {

class AccuracyFixture : public OnEveryBackend {
 protected:
  void ExpectWithinBounds(const Values& x) {
    for (const auto& [f, name] : kActivations) {
      const Values y = Activate(f, x);
      for (int64_t i = 0; i < x.cols(); ++i) {
        const float in = x.Get(0, i);
        const Verdict verdict = Judge(f, in, y.Get(0, i), Exact(f, in), HasFma(backend()));
        ASSERT_TRUE(verdict.Passes()) << name << "(" << in << ") = " << y.Get(0, i) << ": error "
                                      << verdict.error << ", bound " << verdict.bound;
      }
    }
  }

  // `expected` is an exact result rounded to seven digits, which stands in for the reference.
  void ExpectValue(sluice_activation f, float x, double expected) {
    const float y = Activate(f, x);
    EXPECT_TRUE(Judge(f, x, y, expected, HasFma(backend())).Passes())
        << kActivations[f].name << "(" << x << ") = " << y << ", not " << expected;
  }
};

SLUICE_SUITE_OF(Activations, AccuracyFixture);
SLUICE_SUITE_OF(Gelu, AccuracyFixture);
SLUICE_SUITE_OF(Tanh, AccuracyFixture);

TEST_P(Activations, HoldTheirBoundsInEveryBinade) {
  constexpr uint32_t kStride = 16411;  // a prime, so that all low bits vary
  Values x(SLUICE_F32, 1, UINT32_MAX / kStride + 1);
  for (uint32_t i = 0; i < x.cols(); ++i) x.SetBits(0, i, i * kStride);
  ExpectWithinBounds(x);
}

TEST_P(Activations, HoldTheirBoundsWhereModelsUseThem) {
  ExpectWithinBounds(Values::Gaussian(random, SLUICE_F32, 1, 100'000, 5));
}

TEST_P(Activations, HoldTheirBoundsAtTheWorstKnownInputs) {
  ExpectWithinBounds(OneRow({std::begin(kWorstInputs), std::end(kWorstInputs)}));
}

TEST_P(Activations, HoldTheirBoundsAtTheEdges) {
  std::vector<float> x = {NAN};
  for (const float edge : {0.0f, FLT_TRUE_MIN, FLT_MIN, 0x1p-20f, 3.0f, 3.75f, 6.0f, 7.0f, 9.95f,
                           10.0f, 12.98f, 13.0f, 13.26f, 20.0f, 44.0f, 85.95f, 0x1p64f, FLT_MAX}) {
    for (const float near : {std::nextafter(edge, 0.0f), edge, std::nextafter(edge, INFINITY)}) {
      x.insert(x.end(), {near, -near});
    }
  }
  ExpectWithinBounds(OneRow(x));
}

TEST_P(Activations, GiveTheSameBitsOnEveryBackendWithFma) {
  if (!HasFma(backend())) GTEST_SKIP() << "this backend has no FMA";
  std::vector<float> inputs(std::begin(kWorstInputs), std::end(kWorstInputs));
  inputs.insert(inputs.end(), {0.0f, -0.0f, INFINITY, -INFINITY});
  for (int i = 0; i < 10'000; ++i) {
    inputs.insert(inputs.end(),
                  {8 * random.Gaussian(), BitCast<float>(static_cast<uint32_t>(random.Bits()))});
  }
  const Values x = OneRow(inputs);
  for (const auto& [f, name] : kActivations) {
    Values expected(SLUICE_F32, 1, x.cols());
    for (int64_t i = 0; i < x.cols(); ++i) expected.Set(0, i, ScalarFormula(f, inputs[i]));
    EXPECT_TRUE(SameBits(Activate(f, x), expected)) << name;
  }
}

TEST_P(Activations, RoundEvery16BitValueOnceFromF32) {
  for (const sluice_dtype dtype : {SLUICE_F16, SLUICE_BF16}) {
    const Values x = EveryValue(dtype);
    const Values wide = x.As(SLUICE_F32);
    ExpectWithinBounds(wide);
    for (const auto& [f, name] : kActivations) {
      EXPECT_TRUE(SameBits(Activate(f, x), Activate(f, wide).As(dtype))) << name;
    }
  }
}

TEST_P(Activations, KeepANanInItsLane) {
  for (const sluice_dtype dtype : kFloatDtypes) {
    const Values clean = Values::Gaussian(random, dtype, 1, 67, 3);
    for (const auto& [f, name] : kActivations) {
      for (int64_t lane = 0; lane < clean.cols(); ++lane) {
        Values x = clean.As(dtype);
        x.SetBits(0, lane, lane % 2 == 0 ? Encode(dtype, NAN) : ~0u);
        Values expected = Activate(f, clean);
        expected.Set(0, lane, NAN);
        ASSERT_TRUE(SameBits(Activate(f, x), expected)) << name;
      }
    }
  }
}

TEST_P(Gelu, GivesItsLimitsAtInfinity) {
  for (const sluice_activation f : {SLUICE_GELU, SLUICE_GELU_ERF, SLUICE_SILU}) {
    EXPECT_EQ(Activate(f, INFINITY), INFINITY);
    EXPECT_EQ(Activate(f, -INFINITY), 0);
    EXPECT_TRUE(std::isnan(Activate(f, NAN)));
  }
}

TEST_P(Gelu, SaturatesExactly) {
  for (const float x : {11.0f, 40.0f, 1e5f}) EXPECT_EQ(Activate(SLUICE_GELU, x), x);
  EXPECT_EQ(Activate(SLUICE_GELU, -13.24f), 0);
}

TEST_P(Gelu, KeepsRelativeAccuracyInTheNegativeTail) {
  ExpectValue(SLUICE_GELU, -6, -8.439647e-11);
  EXPECT_NEAR(Activate(SLUICE_GELU, -9) / -1.33646e-28, 1, 4e-5);  // where 1e-30 would be 1%
  ExpectValue(SLUICE_GELU_CDF, -6, 1.406608e-11);
  ExpectValue(SLUICE_GELU_ERF, -5.5, -1.044426e-7);
  ExpectValue(SLUICE_GELU_ERF, -6, -5.919526e-9);
}

TEST_P(Gelu, DoesNotRoundItsInput) {
  ExpectValue(SLUICE_GELU, 1.0004f, 0.8416251);
  EXPECT_EQ(Activate(SLUICE_GELU, 8.003f), 8.003f);
}

TEST_P(Gelu, IsNotGeluErf) {
  ExpectValue(SLUICE_GELU, -2.7f, -0.008887593);
  ExpectValue(SLUICE_GELU_ERF, -2.7f, -0.009360828);
}

TEST_P(Tanh, IsOdd) {
  for (int i = 0; i < 20'000; ++i) {
    const float x = std::ldexp(random.Gaussian(), 2 - i % 20);
    ASSERT_EQ(Activate(SLUICE_TANH, -x), -Activate(SLUICE_TANH, x)) << x;
  }
}

TEST_P(Tanh, HasADerivativeThatDoesNotCancel) { ExpectValue(SLUICE_TANH_PRIME, 5, 1.815832e-4); }

}  // namespace
}  // namespace sluice::test
