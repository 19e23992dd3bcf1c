// sluice_convert. tests/python/test_convert.py holds its bytes to the gguf package's as well.

#include <cmath>
#include <cstring>
#include <utility>
#include <vector>

#include "tests/fixture.h"

namespace sluice::test {
namespace {

class ConvertFixture : public OnEveryBackend {
 protected:
  Values Converted(const Values& x, sluice_dtype dtype, int64_t padding = 0) {
    Values out(dtype, x.rows(), x.cols(), padding);
    context.Convert(x, out);
    EXPECT_TRUE(out.PaddingUntouched());
    return out;
  }

  // One block, from its first values and then zeros.
  std::vector<uint8_t> Block(std::vector<float> values, sluice_dtype dtype) {
    values.resize(32);
    const Values block = Converted(OneRow(values), dtype);
    return {block.Row(0), block.Row(0) + block.RowBytes()};
  }
};

SLUICE_SUITE_OF(Convert, ConvertFixture);

TEST_P(Convert, RoundsEveryFloatOnceToNearestEven) {
  for (const sluice_dtype from : kFloatDtypes) {
    const Values x =
        from == SLUICE_F32 ? Values::Gaussian(random, from, 5, 4099, 3e4f, 1) : EveryValue(from);
    for (const sluice_dtype to : kFloatDtypes) EXPECT_TRUE(SameBits(Converted(x, to, 3), x.As(to)));
  }
}

TEST_P(Convert, DecodesEveryBlockFormatExactly) {
  for (const BlockFormat& format : kBlockFormats) {
    for (const auto& [rows, blocks] : {std::pair{1, 1}, {37, 3}, {2, 4352 / format.values + 1}}) {
      for (const int64_t padding : {0, 1}) {
        const Values x =
            Values::Gaussian(random, format.dtype, rows, blocks * format.values, 1, padding);
        for (const sluice_dtype to : kFloatDtypes) {
          EXPECT_TRUE(SameBits(Converted(x, to, padding), x.As(to))) << format.name;
        }
      }
    }
  }
}

TEST_P(Convert, QuantisesToWithinHalfAStepWithTheSameBytesOnEveryBackend) {
  Context baseline(Backends().back(), 1);
  for (const sluice_dtype to : {SLUICE_Q8_0, SLUICE_Q4_0}) {
    for (const sluice_dtype from : kFloatDtypes) {
      const Values x = Values::Gaussian(random, from, 19, 2080, 1, from == SLUICE_F16);
      const Values out = Converted(x, to, from == SLUICE_BF16);
      const Values expected(to, x.rows(), x.cols());
      baseline.Convert(x, expected);
      for (int64_t row = 0; row < x.rows(); ++row) {
        ASSERT_EQ(std::memcmp(out.Row(row), expected.Row(row), out.RowBytes()), 0);
        for (int64_t first = 0; first < x.cols(); first += 32) {
          float most = 0;
          for (int i = 0; i < 32; ++i) most = std::max(most, std::fabs(x.Get(row, first + i)));
          const float step = most / (to == SLUICE_Q8_0 ? 127 : 8);
          for (int i = 0; i < 32; ++i) {
            // Q4_0 reaches 8 steps on one side and 7 on the other. The scale is rounded to f16.
            const float value = x.Get(row, first + i);
            const float clipped = to == SLUICE_Q4_0 ? std::fabs(value) - 7 * step : 0;
            ASSERT_NEAR(out.Get(row, first + i), value, std::max(step / 2, clipped) + most / 2000);
          }
        }
      }
    }
  }
}

TEST_P(Convert, RoundsAsGgufDoes) {
  // A scale of 1. Halves go away from zero, and the float just under a half goes down.
  std::vector<uint8_t> expected = {0x00, 0x3C, 0x81, 1, 0xFF, 3, 0};
  expected.resize(34);
  EXPECT_EQ(Block({-127, 0.5f, -0.5f, 2.5f, 0x1.fffffep-2f}, SLUICE_Q8_0), expected);
  // The first of the largest becomes -8, so the scale is -1, and the other is clipped.
  expected = {0x00, 0xBC, 0x80, 0x8F, 0x88, 0x89};
  expected.resize(18, 0x88);
  EXPECT_EQ(Block({8, -8, 0.5f, -0.5f}, SLUICE_Q4_0), expected);
}

TEST_P(Convert, KeepsZerosAndDoesNotHideANanOrAnInfinity) {
  for (const sluice_dtype dtype : {SLUICE_Q8_0, SLUICE_Q4_0}) {
    for (const float odd : {0.0f, 1e-42f, NAN, INFINITY, -INFINITY, 1e30f}) {
      std::vector<float> values(64);
      values[5] = odd;
      const Values back = Converted(Converted(OneRow(values), dtype), SLUICE_F32);
      EXPECT_TRUE(std::fabs(odd) < 1 ? back.Get(0, 5) == 0 : !std::isfinite(back.Get(0, 5))) << odd;
      EXPECT_EQ(back.Get(0, 37), 0);
    }
  }
}

TEST_P(Convert, NamesWhatItRefusesAndWritesNothing) {
  const Values floats(SLUICE_F32, 2, 256), q8(SLUICE_Q8_0, 2, 256), q4k(SLUICE_Q4_K, 2, 256);
  const Values x = Values::Gaussian(random, SLUICE_F32, 2, 256);
  const auto call = [&](const sluice_matrix& from, const sluice_matrix& to) {
    return sluice_convert(context.get(), &from, &to);
  };
  EXPECT_TRUE(
      Refused(call(x, q4k), "f32 converts only to f32, f16, bf16, Q8_0, Q4_0", SLUICE_UNSUPPORTED));
  EXPECT_TRUE(Refused(call(q4k, q8), "Q4_K converts only to f32, f16, bf16", SLUICE_UNSUPPORTED));
  EXPECT_TRUE(
      Refused(call(x, floats.Slice(0, 1, 0, 256)), "x has shape 2 x 256, but out has shape 1"));
  EXPECT_TRUE(Refused(call(x.Slice(0, 2, 0, 40), q8.Slice(0, 2, 0, 40)), "a multiple of 32"));
  EXPECT_TRUE(Refused(call(floats, floats), "out overlaps x"));
  EXPECT_TRUE(floats.Untouched() && q8.Untouched() && q4k.Untouched());
  EXPECT_EQ(call(Values(SLUICE_F16, 0, 32), Values(SLUICE_Q4_0, 0, 32)), SLUICE_OK);
}

}  // namespace
}  // namespace sluice::test
