// sluice_activate and sluice_gate on every shape of memory, and what a gate computes.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string>

#include "tests/fixture.h"

namespace sluice::test {
namespace {

class ElementwiseFixture : public OnEveryBackend {
 protected:
  Values Gated(sluice_activation f, const Values& gate, const Values& up, GateOptions gating = {}) {
    Values out(gate.dtype(), gate.rows(), gate.cols());
    context.Gate(f, gate, up, out, gating);
    return out;
  }

  // One element at a time, from the activation's own f32 result.
  Values ExpectedGate(sluice_activation f, const Values& gate, const Values& up,
                      GateOptions gating = {}) {
    const float limit = gating.limit > 0 ? gating.limit : INFINITY;
    Values out(gate.dtype(), gate.rows(), gate.cols());
    for (int64_t row = 0; row < out.rows(); ++row) {
      for (int64_t col = 0; col < out.cols(); ++col) {
        float u = std::clamp(up.Get(row, col), -limit, limit);
        if (gating.up_offset != 0) u += gating.up_offset;
        out.Set(row, col, Activate(f, std::min(gate.Get(row, col), limit)) * u);
      }
    }
    return out;
  }
};

SLUICE_SUITE_OF(Elementwise, ElementwiseFixture);
SLUICE_SUITE_OF(Gate, ElementwiseFixture);

// Buffers end at a guard page, so each length has its own alignment too.
TEST_P(Elementwise, GivesTheSameBitsAtEveryLengthAndAlignment) {
  constexpr int64_t kLongest = 200;
  for (const sluice_dtype dtype : kFloatDtypes) {
    const Values x = Values::Gaussian(random, dtype, 1, kLongest, 3);
    const Values up = Values::Gaussian(random, dtype, 1, kLongest);
    for (const auto& [f, name] : kActivations) {
      const Values plain = Activate(f, x);
      const Values gated = Gated(f, x, up);
      for (int64_t length = 1; length < kLongest; ++length) {
        const auto end = [&](const Values& v) { return Crop(v, 0, 1, kLongest - length, length); };
        ASSERT_TRUE(SameBits(Activate(f, end(x)), end(plain))) << name;
        ASSERT_TRUE(SameBits(Gated(f, end(x), end(up)), end(gated))) << name;
      }
    }
  }
}

TEST_P(Elementwise, FollowsEachMatrixsOwnStride) {
  for (const sluice_dtype dtype : kFloatDtypes) {
    for (const int64_t cols : {1, 31, 64, 77}) {
      const Values x = Values::Gaussian(random, dtype, 5, cols, 3, 1);
      const Values up = Values::Gaussian(random, dtype, 5, cols, 1, 0);
      const Values out(dtype, 5, cols, 6);
      context.Activate(SLUICE_GELU, x, out);
      EXPECT_TRUE(SameBits(out, Activate(SLUICE_GELU, x.As(dtype))));
      context.Gate(SLUICE_GELU, x, up, out);
      EXPECT_TRUE(SameBits(out, Gated(SLUICE_GELU, x.As(dtype), up)));
      EXPECT_TRUE(out.PaddingUntouched());
    }
  }
}

TEST_P(Elementwise, WorksInPlace) {
  for (const sluice_dtype dtype : kFloatDtypes) {
    const Values x = Values::Gaussian(random, dtype, 3, 20'001, 3, 2);
    const Values expected = Activate(SLUICE_SILU, x);
    context.Activate(SLUICE_SILU, x, x);
    EXPECT_TRUE(SameBits(x, expected));
  }
}

TEST_P(Elementwise, GivesTheSameBitsOnAnyNumberOfThreads) {
  for (const auto& [rows, cols] : {std::pair{1, 300'007}, {3, 70'001}, {9'001, 19}}) {
    const Values gate = Values::Gaussian(random, SLUICE_BF16, rows, cols, 3, 1);
    const Values up = Values::Gaussian(random, SLUICE_BF16, rows, cols);
    const Values expected(SLUICE_BF16, rows, cols);
    Context(backend(), 1).Gate(SLUICE_GELU, gate, up, expected);
    for (const int32_t threads : {2, 3, 7}) {
      const Values out(SLUICE_BF16, rows, cols, 3);
      Context(backend(), threads).Gate(SLUICE_GELU, gate, up, out);
      EXPECT_TRUE(SameBits(out, expected)) << threads << " threads";
      EXPECT_TRUE(out.PaddingUntouched());
    }
  }
}

TEST_P(Elementwise, GivesTheSameBitsWhenTooLargeForTheCaches) {
  SLUICE_CPU_ONLY();
  constexpr int64_t kRows = 850, kCols = 20'011;  // 65 MiB, with rows at every alignment
  const Values row = Values::Gaussian(random, SLUICE_F32, 1, kCols);
  const Values expected = Gated(SLUICE_RELU, row, row);
  const Values x(SLUICE_F32, kRows, kCols), out(SLUICE_F32, kRows, kCols, 2);
  const auto at = [](const Values& v, int64_t r) { return v.Slice(r, 1, 0, kCols).data; };
  for (int64_t r = 0; r < kRows; ++r) std::memcpy(at(x, r), at(row, 0), 4 * kCols);
  context.Gate(SLUICE_RELU, x, x, out);
  for (int64_t r = 0; r < kRows; ++r)
    ASSERT_EQ(std::memcmp(at(out, r), at(expected, 0), 4 * kCols), 0);
  EXPECT_TRUE(out.PaddingUntouched());
}

TEST_P(Elementwise, TouchesNothingWhenEmpty) {
  const Values out(SLUICE_F32, 2, 8);
  for (const auto& [rows, cols] : {std::pair{0, 8}, {2, 0}, {0, 0}}) {
    const sluice_matrix null = View(nullptr, rows, cols);
    context.Activate(SLUICE_GELU, null, out.Slice(0, rows, 0, cols));
    context.Gate(SLUICE_GELU, null, null, out.Slice(0, rows, 0, cols));
  }
  EXPECT_TRUE(out.Untouched());
}

TEST_P(Gate, ActivatesGateAndNotUp) {
  EXPECT_NEAR(Gated(SLUICE_SILU, OneRow({1}), OneRow({2})).Get(0, 0), 1.462117, 1e-6);
}

TEST_P(Gate, IsTheF32ActivationTimesUpRoundedOnce) {
  const std::vector<float> special = {0.0f, -0.0f, 7, -7, 60000, 1e-7f, INFINITY, -INFINITY, NAN};
  for (const sluice_dtype dtype : kFloatDtypes) {
    Values gate = Values::Gaussian(random, dtype, 10, 100, 5);
    Values up = Values::Gaussian(random, dtype, 10, 100, 5);
    for (int64_t row = 0; row < 9; ++row) {
      for (int64_t col = 0; col < 9; ++col) {
        gate.Set(row, col, special[row]);
        up.Set(row, col, special[col]);
      }
    }
    for (const auto& [f, name] : kActivations) {
      for (const GateOptions gating : {GateOptions{}, {7, 1}, {2.5f, 0}, {0, -0.3f}, {-1, 0}}) {
        EXPECT_TRUE(SameBits(Gated(f, gate, up, gating), ExpectedGate(f, gate, up, gating)))
            << name << ", limit " << gating.limit << ", up_offset " << gating.up_offset;
      }
    }
  }
}

TEST_P(Gate, ClampsAsGptOssDoes) {
  const Values out = Gated(SLUICE_QUICK_GELU, OneRow({9, -8}), OneRow({-20, 20}), {7, 1});
  EXPECT_NEAR(out.Get(0, 0), -41.99972, 1e-4);    // 7 sigmoid(11.914) * (-7 + 1)
  EXPECT_NEAR(out.Get(0, 1), -7.81324e-5, 1e-8);  // gate has no floor
}

TEST_P(Gate, TakesTheTwoHalvesOfEachRowAndWritesOverEither) {
  for (const sluice_dtype dtype : kFloatDtypes) {
    for (const int64_t out_col : {0, 37}) {
      const Values both = Values::Gaussian(random, dtype, 6, 74, 3);
      const Values expected = Gated(SLUICE_GELU, Crop(both, 0, 6, 0, 37), Crop(both, 0, 6, 37, 37));
      const Values other = Crop(both, 0, 6, 37 - out_col, 37);
      context.Gate(SLUICE_GELU, both.Slice(0, 6, 0, 37), both.Slice(0, 6, 37, 37),
                   both.Slice(0, 6, out_col, 37));
      EXPECT_TRUE(SameBits(Crop(both, 0, 6, out_col, 37), expected));
      EXPECT_TRUE(SameBits(Crop(both, 0, 6, 37 - out_col, 37), other));
    }
  }
}

}  // namespace
}  // namespace sluice::test
