// sluice_softmax.

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstdio>
#include <vector>

#include "tests/fixture.h"

namespace sluice::test {
namespace {

// The bounds of docs/numerics.md.
constexpr double kRelative = 5e-5;
constexpr double kNegligible = 1e-30;

Row ExactSoftmax(Row x, const SoftmaxOptions& options, int64_t row) {
  const int64_t begin = options.begin != nullptr ? options.begin[row] : 0;
  const int64_t end = options.end != nullptr ? options.end[row] : INT64_MAX;
  for (int64_t col = 0; col < static_cast<int64_t>(x.size()); ++col) {
    const double z = x[col] * options.scale;
    const bool masked = col < begin || col >= end || x[col] == -INFINITY;
    x[col] = options.softcap > 0 ? options.softcap * std::tanh(z / options.softcap) : z;
    if (masked) x[col] = -INFINITY;
  }
  const double top = *std::max_element(x.begin(), x.end());
  double sum = 0;
  for (double& z : x) sum += z = z == -INFINITY ? 0 : std::exp(z - top);
  for (double& z : x) z = z == 0 ? 0 : z / sum;
  return x;
}

class SoftmaxFixture : public OnEveryBackend {
 protected:
  Values Run(const Values& x, const SoftmaxOptions& options = {}) {
    Values out(x.dtype(), x.rows(), x.cols(), 1);
    context.Softmax(x, out, options);
    EXPECT_TRUE(out.PaddingUntouched());
    return out;
  }

  // These tests can only sample, so they keep half of the bound as headroom.
  testing::AssertionResult Accurate(const Values& x, const SoftmaxOptions& options = {}) {
    const Values out = Run(x, options);
    for (int64_t row = 0; row < x.rows(); ++row) {
      const Row exact = ExactSoftmax(RowOf(x, row), options, row);
      for (int64_t col = 0; col < x.cols(); ++col) {
        const double bound =
            exact[col] == 0 ? DBL_MIN : std::max(kRelative * exact[col], kNegligible);
        const double share = std::fabs(out.Get(row, col) - exact[col]) / bound;
        worst_ = std::max(worst_, share);
        if (share <= 0.5) continue;
        return testing::AssertionFailure() << "[" << row << ", " << col << "] of " << x.cols()
                                           << " is " << out.Get(row, col) << ", not " << exact[col];
      }
    }
    return testing::AssertionSuccess();
  }

  void TearDown() override {
    if (worst_ > 0) std::printf("error / bound: %.3f\n", worst_);
  }

 private:
  double worst_ = 0;
};

SLUICE_SUITE_OF(Softmax, SoftmaxFixture);

TEST_P(Softmax, HoldsItsBoundAtAnyLength) {
  for (int64_t cols = 1; cols <= 70; ++cols) {
    EXPECT_TRUE(Accurate(Values::Gaussian(random, SLUICE_F32, 3, cols, 10, 2)));
  }
  for (const int64_t cols : {513, 1025, 4099, 50'257, 262'144, 1'000'003}) {
    EXPECT_TRUE(Accurate(Values::Gaussian(random, SLUICE_F32, 2, cols, 5)));
  }
}

TEST_P(Softmax, SumsALongRowOfEqualWeights) {
  std::vector<float> x(3'000'000, -2.3f);
  x[7] = 0;
  EXPECT_TRUE(Accurate(OneRow(x)));
}

TEST_P(Softmax, HoldsItsBoundAtAnyMagnitude) {
  for (const float offset : {1e3f, -1e6f, 1e30f}) {
    Values x = Values::Gaussian(random, SLUICE_F32, 1, 300, 20);
    for (int64_t col = 0; col < x.cols(); ++col) x.Set(0, col, x.Get(0, col) + offset);
    for (const float scale : {1.0f, 0.37f, 1e20f}) EXPECT_TRUE(Accurate(x, {scale})) << offset;
  }
  const Values extremes = OneRow({FLT_MAX, -FLT_MAX, 0, 1e38f, 1e-38f, -1e-39f});
  for (const float scale : {FLT_MIN, 1e-37f, 1.0f, FLT_MAX}) {
    EXPECT_TRUE(Accurate(extremes, {scale})) << scale;
    EXPECT_TRUE(Accurate(Crop(extremes, 0, 1, 4, 2), {scale})) << scale;
    for (const float cap : {FLT_TRUE_MIN, 0.5f, 50.0f})
      EXPECT_TRUE(Accurate(extremes, {scale, cap}));
  }
}

TEST_P(Softmax, HoldsItsBoundUnderACap) {
  for (const float cap : {0.5f, 30.0f, 50.0f}) {
    for (const float scale : {0.088f, 1.0f, 4.0f}) {
      EXPECT_TRUE(Accurate(Values::Gaussian(random, SLUICE_F32, 4, 2000, 20), {scale, cap}));
    }
  }
  EXPECT_TRUE(Accurate(OneRow({INFINITY, 40, -INFINITY}), {1, 30}));
}

TEST_P(Softmax, MasksByRangeWhateverTheColumnsHold) {
  constexpr int64_t kRows = 200, kCols = 75;
  std::vector<int32_t> begin = {INT32_MIN, INT32_MAX, 0}, end = {INT32_MAX, INT32_MAX, INT32_MIN};
  while (begin.size() < kRows) {
    begin.push_back(static_cast<int32_t>(random.Below(70)) - 10);
    end.push_back(static_cast<int32_t>(random.Below(90)));
  }
  Values x = Values::Gaussian(random, SLUICE_F32, kRows, kCols, 5);
  EXPECT_TRUE(Accurate(x, {1, 0, begin.data(), nullptr}));
  EXPECT_TRUE(Accurate(x, {1, 0, nullptr, end.data()}));
  for (int64_t i = 0; i < kRows * kCols; ++i) {
    const int64_t row = i / kCols, col = i % kCols;
    if (col < begin[row] || col >= end[row]) x.Set(row, col, i % 2 == 0 ? NAN : INFINITY);
    if (i % 11 == 0) x.Set(row, col, -INFINITY);
  }
  EXPECT_TRUE(Accurate(x, {1, 0, begin.data(), end.data()}));
  EXPECT_TRUE(Accurate(x, {4, 30, begin.data(), end.data()}));
}

TEST_P(Softmax, GivesZerosForAFullyMaskedRow) {
  const int32_t at = 9;
  for (const sluice_dtype dtype : kFloatDtypes) {
    const Values zeros = OneRow(std::vector<float>(37), dtype);
    for (const auto& [scale, cap] : {std::pair{1.0f, 0.0f}, {4, 30}}) {
      EXPECT_TRUE(
          SameBits(Run(OneRow(std::vector<float>(37, -INFINITY), dtype), {scale, cap}), zeros));
      EXPECT_TRUE(SameBits(Run(zeros, {scale, cap, &at, &at}), zeros));
    }
  }
}

TEST_P(Softmax, MakesARowNanButNotItsMaskedColumns) {
  const std::vector<int32_t> end(3, 35);
  for (const float poison : {NAN, INFINITY}) {
    for (int64_t col = 1; col < 35; ++col) {
      Values x = Values::Gaussian(random, SLUICE_F32, 3, 37);
      Values expected = Run(x, {1, 0, nullptr, end.data()});
      x.Set(1, 0, -INFINITY);
      x.Set(1, col, poison);
      for (int64_t i = 0; i < 35; ++i) expected.Set(1, i, i == 0 ? 0 : NAN);
      context.Softmax(x, x, {1, 0, nullptr, end.data()});
      ASSERT_TRUE(SameBits(x, expected));
    }
  }
  EXPECT_TRUE(SameBits(Run(OneRow({-INFINITY, NAN}), {1, 30}), OneRow({0, NAN})));
}

TEST_P(Softmax, Rounds16BitResultsOnceAndWorksInPlace) {
  for (const sluice_dtype dtype : kFloatDtypes) {
    for (const int64_t cols : {5, 1001}) {
      const Values x = Values::Gaussian(random, dtype, 70, cols, 3, 3);
      const Values wide = Run(x.As(SLUICE_F32));
      context.Softmax(x, x);
      // The f32 result may differ within its bound, as its sum may take another order.
      const double half_ulp = dtype == SLUICE_F32 ? 0 : dtype == SLUICE_F16 ? 0x1p-11 : 0x1p-8;
      for (int64_t i = 0; i < 70 * cols; ++i) {
        const double p = wide.Get(i / cols, i % cols);
        ASSERT_NEAR(x.Get(i / cols, i % cols), p, std::max(p * (half_ulp + 1e-6), 0x1.01p-25));
      }
    }
  }
}

TEST_P(Softmax, GivesTheSameBitsOnAnyNumberOfThreads) {
  for (const auto& [rows, cols] : {std::pair{3, 20'000}, {200, 301}}) {
    const Values x = Values::Gaussian(random, SLUICE_BF16, rows, cols, 3);
    const Values expected(SLUICE_BF16, rows, cols), out(SLUICE_BF16, rows, cols);
    Context(backend(), 1).Softmax(x, expected);
    Context(backend(), 5).Softmax(x, out);
    EXPECT_TRUE(SameBits(out, expected));
  }
}

TEST_P(Softmax, NamesOptionsThatMeanNothing) {
  const Values values(SLUICE_F32, 2, 4);
  const sluice_matrix m = values;
  const auto* inside = reinterpret_cast<const int32_t*>(values.floats() + 6);
  const auto call = [&](float scale, float cap, const int32_t* end) {
    const sluice_softmax_options options{sizeof(options), scale, cap, nullptr, end};
    return sluice_softmax(context.get(), &options, &m, &m);
  };
  for (const float bad : {-1.0f, NAN, INFINITY}) {
    EXPECT_TRUE(Refused(call(bad, 0, nullptr), "scale is"));
    EXPECT_TRUE(Refused(call(1, bad, nullptr), "softcap is"));
  }
  EXPECT_TRUE(Refused(call(1, 0, inside), "out overlaps end"));
  EXPECT_TRUE(values.Untouched());
  const Values x = OneRow({0, std::log(3.0f)});
  context.Softmax(x, x, {0});
  EXPECT_NEAR(x.Get(0, 1), 0.75, 1e-6);
}

}  // namespace
}  // namespace sluice::test
