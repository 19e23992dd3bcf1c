// RoPE's table of angles, and the rotation.

#include <vector>

#include "tests/attention_problem.h"
#include "tests/steps_fixture.h"

namespace sluice::test {
namespace {

SLUICE_SUITE_OF(Rope, StepsFixture);

TEST_P(Rope, OfPartOfAHeadUsesThatPartsWidth) {
  const HeadValues x{OneRow({1, 2, 3, 4, 5, 6, 7, 8}), 1, 1};
  const Values angles(SLUICE_F32, 1, 4);
  const int32_t position = 1;
  context.RopeAngles(&position, angles);
  context.Rope(angles, x, x, {sizeof(sluice_rope_options), nullptr, 1, 0});
  EXPECT_TRUE(Near(x.Vector(0, 0), {-1.984111, 1.959901, 2.462378, 4.0198, 5, 6, 7, 8}, 1e-6));
}

TEST_P(Rope, AnglesDriftOnlyIfAskedToBeLlamaCpps) {
  const Values angles(SLUICE_F32, 1, 128);
  const int32_t position = 131'071;
  auto options = Defaults<sluice_angle_options>();
  context.RopeAngles(&position, angles, options);
  EXPECT_NEAR(angles.Get(0, 8), -0.308062, 1e-6);
  options.chained = 1;
  context.RopeAngles(&position, angles, options);
  EXPECT_NEAR(angles.Get(0, 8), -0.2973, 1e-4);
}

TEST_P(Rope, AnglesAreWithinTheirBoundInEveryForm) {
  const std::vector<float> factors(64, 1.7f);
  std::vector<sluice_angle_options> forms(8, Defaults<sluice_angle_options>());
  forms[1].base = 5e5f, forms[1].frequency_factors = factors.data();
  forms[2].position_scale = 0.125f, forms[2].magnitude = 0.8f;
  for (const int i : {3, 4}) {
    forms[i].yarn = 1, forms[i].yarn_context = 4096, forms[i].position_scale = 1.0f / 32;
    forms[i].yarn_unrounded = i - 3;
  }
  for (const int i : {5, 6, 7}) {
    forms[i].sections[0] = 24, forms[i].sections[1] = 18, forms[i].sections[2] = 20;
    forms[i].sections[3] = 2, forms[i].section_order = i - 5;
  }
  const int32_t positions[4] = {1 << 20, 77, -5, 131'071};
  const Values angles(SLUICE_F32, 1, 128);
  for (const sluice_angle_options& options : forms) {
    context.RopeAngles(positions, angles, options);
    EXPECT_TRUE(Near(RowOf(angles, 0), ExactAngles(options, positions, 64), kAngleBound))
        << "form " << &options - forms.data();
  }
}

TEST_P(Rope, IntoACacheGivesTheBytesOfRotatingAndThenScattering) {
  const HeadValues x{Values::Gaussian(random, SLUICE_F32, 6, 64), 3, 2};
  const HeadValues rotated{Values(SLUICE_F32, 6, 64), 3, 2};
  const int32_t positions[] = {5, 6, 900}, slots[] = {4, -1, 0};
  const Values angles(SLUICE_F32, 3, 48);
  context.RopeAngles(positions, angles);
  context.Rope(angles, x, rotated);
  for (const sluice_dtype dtype : {SLUICE_F32, SLUICE_F16, SLUICE_BF16, SLUICE_Q8_0, SLUICE_Q4_0}) {
    const Values expected(dtype, 5, 128), cache(dtype, 5, 128);
    context.Scatter(View(rotated.values.floats(), 3, 128), slots, expected);
    context.Rope(angles, x, HeadsView(cache.Row(0), 5, 2, 64, 0, 0, dtype),
                 {sizeof(sluice_rope_options), slots, 0, 0});
    EXPECT_FALSE(cache.Untouched());
    EXPECT_EQ(std::memcmp(cache.Row(0), expected.Row(0), 5 * cache.RowBytes()), 0) << Name(dtype);
  }
}

TEST_P(Rope, RefusesBadArgumentsAndWritesNothing) {
  const HeadValues x{Values::Gaussian(random, SLUICE_F32, 2, 8), 2, 1};
  const HeadValues out{Values(SLUICE_F32, 2, 8), 2, 1};
  const Values angles = Values::Gaussian(random, SLUICE_F32, 2, 8);
  const int32_t slots[] = {0, 2};
  constexpr size_t kSize = sizeof(sluice_rope_options);
  EXPECT_REFUSED(context.Rope(angles, x, out, {kSize, slots, 0, 0}), "slots[1] is 2");
  sluice_heads bytes = out;
  bytes.dtype = SLUICE_F8_E4M3;
  EXPECT_THROW(context.Rope(angles, x, bytes), Error);
  EXPECT_STREQ(
      sluice_last_error(),
      "sluice_rope: out has dtype F8_E4M3, but RoPE writes only f32, f16, bf16, Q8_0, Q4_0");
  EXPECT_REFUSED(context.Rope(angles, x, x, {kSize, slots, 0, 0}), "out overlaps x");
  EXPECT_REFUSED(context.Rope(angles, x, out, {kSize, nullptr, 0, 2}), "from value 2 on");
  EXPECT_REFUSED(context.Rope(angles.Slice(0, 1, 0, 8), x, out), "a row for each of 2 tokens");
  EXPECT_REFUSED(context.RopeAngles(nullptr, out.values), "positions is NULL");
  EXPECT_REFUSED(context.RopeAngles(slots, out.values.Slice(0, 2, 0, 7)), "even number");
  auto options = Defaults<sluice_angle_options>();
  options.yarn = 1;
  EXPECT_REFUSED(context.RopeAngles(slots, out.values, options), "yarn_context is 0");
  options.base = -2;
  EXPECT_REFUSED(context.RopeAngles(slots, out.values, options), "base is -2");
  EXPECT_TRUE(out.values.Untouched());
}

}  // namespace
}  // namespace sluice::test
