// Adding, scaling, gathering and scattering; and which backends have the small steps.

#include <cstring>
#include <vector>

#include "tests/attention_problem.h"
#include "tests/steps_fixture.h"

namespace sluice::test {
namespace {

SLUICE_SUITE_OF(Steps, StepsFixture);

TEST_P(Steps, AddAndScaleRoundOnceInPlace) {
  const Values x = Values::Gaussian(random, SLUICE_F32, 90, 4099), before = x.As(SLUICE_F32);
  const Values y = Values::Gaussian(random, SLUICE_BF16, 1, 4099);
  context.Add(x, y, x);
  context.Scale(x, x, 0.3f);
  for (int64_t row = 0; row < x.rows(); ++row) {
    for (int64_t col = 0; col < x.cols(); ++col) {
      ASSERT_EQ(x.Get(row, col), (before.Get(row, col) + y.Get(0, col)) * 0.3f);
    }
  }
}

TEST_P(Steps, ASoftCapIsAccurateAndNeverExceeded) {
  const Values x = OneRow({0, 1e-20f, -3, 40, 1e30f, -INFINITY});
  context.Scale(x, x, 2, 30);
  EXPECT_TRUE(
      Near(RowOf(x, 0), {0, 0, 30 * std::tanh(-0.2), 30 * std::tanh(80.0 / 30), 30, -30}, 3e-5));
  EXPECT_NEAR(x.Get(0, 1), 2e-20, 2e-26);
  EXPECT_EQ(x.Get(0, 4), 30);
}

TEST_P(Steps, GatherDecodesTheRowsThatItIsGiven) {
  const Values table = Values::Gaussian(random, SLUICE_Q4_K, 9, 256), out(SLUICE_F32, 3, 256);
  const int32_t rows[] = {8, 0, 8};
  context.Gather(table, rows, out);
  for (int64_t i = 0; i < 3; ++i) EXPECT_EQ(RowOf(out, i), RowOf(table, rows[i]));
}

TEST_P(Steps, ScatterConvertsAndSkipsNegativeRows) {
  const Values x = Values::Gaussian(random, SLUICE_F32, 2, 64);
  const Values table(SLUICE_Q8_0, 3, 64), expected(SLUICE_Q8_0, 3, 64);
  const int32_t rows[] = {-1, 2};
  context.Scatter(x, rows, table);
  context.Convert(x.Slice(1, 1, 0, 64), expected.Slice(2, 1, 0, 64));
  EXPECT_EQ(std::memcmp(table.Row(0), expected.Row(0), 3 * table.RowBytes()), 0);
}

TEST_P(Steps, RefuseBadArgumentsAndWriteNothing) {
  const Values x = Values::Gaussian(random, SLUICE_F32, 3, 8), out(SLUICE_F32, 3, 8);
  const int32_t past[] = {0, 1, 3}, negative[] = {0, -1, 2};
  EXPECT_REFUSED(context.Gather(x, past, out), "rows[2] is 3");
  EXPECT_REFUSED(context.Gather(x, negative, out), "rows[1] is -1");
  EXPECT_REFUSED(context.Scatter(x, past, out), "rows[2] is 3");
  EXPECT_REFUSED(context.Scatter(x, nullptr, out), "rows is NULL");
  EXPECT_REFUSED(context.Add(x, x.Slice(0, 2, 0, 8), out), "y has shape 2 x 8");
  EXPECT_REFUSED(context.Add(x, out.Slice(0, 1, 0, 8), out), "every row reads");
  EXPECT_REFUSED(context.Scale(x, out, INFINITY), "factor is inf");
  EXPECT_REFUSED(context.Scale(x, out, 1, -1), "softcap is -1");
  EXPECT_REFUSED(context.RunTasks(1, nullptr, nullptr), "task is NULL");
  EXPECT_TRUE(out.Untouched());
}

SLUICE_SUITE(StepsOnABackend);

TEST_P(StepsOnABackend, AreUnsupportedOnlyOnCuda) {
  const HeadValues x{OneRow({1, 2}), 1, 1}, out{Values(SLUICE_F32, 1, 2), 1, 1};
  int32_t index = 0;
  float weight = 0;
  const sluice_status expected = IsGpu(backend()) ? SLUICE_UNSUPPORTED : SLUICE_OK;
  EXPECT_EQ(StatusOf([&] { context.Gather(x.values, &index, out.values); }), expected);
  EXPECT_EQ(StatusOf([&] { context.Scatter(x.values, &index, out.values); }), expected);
  EXPECT_EQ(StatusOf([&] { context.RmsNorm(x.values, out.values); }), expected);
  EXPECT_EQ(StatusOf([&] { context.LayerNorm(x.values, out.values); }), expected);
  EXPECT_EQ(StatusOf([&] { context.Add(x.values, x.values, out.values); }), expected);
  EXPECT_EQ(StatusOf([&] { context.Scale(x.values, out.values, 2); }), expected);
  EXPECT_EQ(StatusOf([&] { context.RopeAngles(&index, out.values); }), expected);
  EXPECT_EQ(StatusOf([&] { context.Rope(x.values, x, out); }), expected);
  EXPECT_EQ(StatusOf([&] { context.Route(x.values, 1, &index, &weight); }), expected);
  EXPECT_EQ(StatusOf([&] { context.AttentionGroup({{x, x, x, out}}); }), expected);
  EXPECT_EQ(StatusOf([&] { context.Record([] {}); }), expected);
  EXPECT_EQ(out.values.Untouched(), IsGpu(backend()));
}

TEST(RowBytes, AreThoseOfEachDtypeOrElseRefused) {
  EXPECT_EQ(sluice_row_bytes(SLUICE_BF16, 3), 6);
  EXPECT_EQ(sluice_row_bytes(SLUICE_Q8_0, 64), 68);
  EXPECT_EQ(sluice_row_bytes(SLUICE_Q4_K, 0), 0);
  for (const auto& [dtype, cols] :
       {std::pair<int, int64_t>{SLUICE_Q8_0, 33}, {99, 1}, {SLUICE_F32, INT64_MAX}}) {
    EXPECT_EQ(sluice_row_bytes(dtype, cols), -1);
    EXPECT_NE(std::strstr(sluice_last_error(), "sluice_row_bytes: the row has"), nullptr);
  }
}

}  // namespace
}  // namespace sluice::test
