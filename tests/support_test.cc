// The tests' own instruments. These touch no backend.

#include <cmath>

#include "tests/fixture.h"

namespace sluice::test {
namespace {

TEST(Support, GeneratesTheSameInputsEverywhere) {
  EXPECT_EQ(Random(0).Bits(), 0xE220A8397B1DCDAFu);
  Random random(1);
  uint64_t hash = 0;
  for (int i = 0; i < 100'000; ++i) hash = hash * 1'000'003 + BitCast<uint32_t>(random.Gaussian());
  EXPECT_EQ(hash, 14653644538156834400u);
}

TEST(Support, RoundsTo16BitsAsIeeeDoes) {
  EXPECT_EQ(Encode(SLUICE_F16, 1 + 0x1p-11f), 0x3C00u);
  EXPECT_EQ(Encode(SLUICE_F16, 1 + 0x3p-11f), 0x3C02u);
  EXPECT_EQ(Encode(SLUICE_F16, 65519), 0x7BFFu);
  EXPECT_EQ(Encode(SLUICE_F16, -65520), 0xFC00u);
  EXPECT_EQ(Encode(SLUICE_F16, 0x1p-24f), 1u);
  EXPECT_EQ(Encode(SLUICE_BF16, 1 + 0x3p-8f), 0x3F82u);
  EXPECT_EQ(Encode(SLUICE_BF16, 0x1p-133f), 1u);
  EXPECT_EQ(Decode(SLUICE_F16, 0x8001), -0x1p-24f);
}

TEST(Support, FailsResultsThatBreakAPromise) {
  const auto passes = [](sluice_activation f, float x, float y) {
    return Judge(f, x, y, Exact(f, x), true).Passes();
  };
  EXPECT_TRUE(passes(SLUICE_SIGMOID, 0, 0.5f + 16 * 0x1p-24f));
  EXPECT_FALSE(passes(SLUICE_SIGMOID, 0, 0.5f + 17 * 0x1p-24f));
  EXPECT_FALSE(passes(SLUICE_SIGMOID, 30, 1 + 0x1p-23f));
  EXPECT_FALSE(passes(SLUICE_GELU, -6, -8.4401e-11f));
  EXPECT_FALSE(passes(SLUICE_GELU, -INFINITY, NAN));
  EXPECT_FALSE(passes(SLUICE_SILU, 20, std::nextafter(20.0f, 0.0f)));
  EXPECT_FALSE(passes(SLUICE_FAST_GELU, 1, 0.8415f));
  EXPECT_FALSE(passes(SLUICE_TANH, 1e-40f, 0));
  EXPECT_FALSE(passes(SLUICE_RELU, NAN, 0));
}

}  // namespace
}  // namespace sluice::test
