// RMS and layer norms.

#include <cmath>

#include "tests/steps_fixture.h"

namespace sluice::test {
namespace {

SLUICE_SUITE_OF(Norms, StepsFixture);

TEST_P(Norms, AreWithinTheirBoundAtAnyWidthScaleAndOffset) {
  for (const int64_t cols : {2, 7, 64, 577, 4096, 70'001}) {
    const Values weight = Values::Gaussian(random, SLUICE_F32, 1, cols);
    for (const float scale : {1e-30f, 1e-3f, 1.0f, 1e30f}) {
      for (const float offset : {0.0f, 1e4f}) {
        Values x = Values::Gaussian(random, SLUICE_F32, 1, cols, scale);
        for (int64_t i = 0; i < cols; ++i) x.Set(0, i, x.Get(0, i) + offset * scale);
        const Values out(SLUICE_F32, 1, cols);
        const NormOptions options{0, weight.floats()};
        SCOPED_TRACE(testing::Message() << cols << " columns of " << scale << " + " << offset);
        context.RmsNorm(x, out, options);
        EXPECT_LE(Distance(RowOf(out, 0), ExactNorm(RowOf(x, 0), false, options)), kNormBound);
        context.LayerNorm(x, out, options);
        EXPECT_LE(Distance(RowOf(out, 0), ExactNorm(RowOf(x, 0), true, options)), kNormBound);
      }
    }
  }
}

// The delta rule's L2 norm, x / sqrt(sum(x^2) + 1e-6), is an RMS norm with these options.
TEST_P(Norms, AddEpsilonUnderTheRoot) {
  const Values x = OneRow({3e-4f, 4e-4f, 0, 0}), weight = OneRow({0.5f, 0.5f, 0.5f, 0.5f});
  context.RmsNorm(x, x, {1e-6 / 4, weight.floats()});
  EXPECT_TRUE(Near(RowOf(x, 0), {0.268328, 0.357771, 0, 0}, 1e-6));
}

TEST_P(Norms, MayWriteTheSumAndTheResultOverTheirInputs) {
  const Values a = OneRow({1, 2}), b = OneRow({2, 2});
  const sluice_matrix &sum = a, &residual = b;
  context.RmsNorm(a, b, {0, nullptr, nullptr, &residual, &sum});
  EXPECT_EQ(RowOf(a, 0), (Row{3, 4}));
  EXPECT_TRUE(Near(RowOf(b, 0), {0.848528, 1.131371}, 1e-6));
}

TEST_P(Norms, WithASumGiveTheBitsOfTwoCallsInAnyDtypeOnAnyThreads) {
  Context alone(backend(), 1);
  for (const sluice_dtype dtype : kFloatDtypes) {
    const Values x = Values::Gaussian(random, dtype, 50, 5003, 1, 2);
    const Values y = Values::Gaussian(random, SLUICE_F32, 50, 5003);
    const Values expected_sum(dtype, 50, 5003), expected(SLUICE_F32, 50, 5003);
    alone.Add(x, y, expected_sum);
    alone.LayerNorm(expected_sum, expected, {1e-5});
    const sluice_matrix &sum = x, &residual = y;
    context.LayerNorm(x, y, {1e-5, nullptr, nullptr, &residual, &sum});
    EXPECT_TRUE(SameBits(x, expected_sum));
    EXPECT_TRUE(SameBits(y, expected));
    EXPECT_TRUE(x.PaddingUntouched());
  }
}

TEST_P(Norms, KeepANanToItsRowAndGiveZerosForZeros) {
  Values x = Values::Gaussian(random, SLUICE_F32, 2, 40, 0);
  x.Set(0, 7, NAN);
  context.RmsNorm(x, x, {1e-6});
  EXPECT_TRUE(std::isnan(x.Get(0, 0)));
  EXPECT_EQ(RowOf(x, 1), Row(40));
}

TEST_P(Norms, RefuseBadArgumentsAndWriteNothing) {
  const Values x = Values::Gaussian(random, SLUICE_F32, 2, 8), out(SLUICE_F32, 2, 8);
  const sluice_matrix &input = x, &output = out, narrow = x.Slice(0, 2, 0, 7);
  EXPECT_REFUSED(context.RmsNorm(x, out, {-1}), "epsilon is -1");
  EXPECT_REFUSED(context.LayerNorm(x, out, {NAN}), "epsilon is");
  EXPECT_REFUSED(context.RmsNorm(x, out, {0, nullptr, nullptr, &narrow}), "residual");
  EXPECT_REFUSED(context.RmsNorm(x, out, {0, nullptr, nullptr, nullptr, &input}),
                 "residual is NULL");
  EXPECT_REFUSED(context.RmsNorm(x, out, {0, nullptr, nullptr, &input, &output}),
                 "out overlaps sum");
  EXPECT_REFUSED(context.RmsNorm(x, out, {0, out.floats()}), "weight");
  EXPECT_REFUSED(context.RmsNorm(out.Slice(0, 2, 1, 7), out.Slice(0, 2, 0, 7)), "partly overlaps");
  EXPECT_TRUE(out.Untouched());
}

}  // namespace
}  // namespace sluice::test
