// Layers at both ends of f32's range: infinite inputs, and small ones under flush-to-zero.

#include <cmath>
#include <cstring>
#include <functional>
#include <vector>

#include "tests/flush_to_zero.h"
#include "tests/layer_fixture.h"

namespace sluice::test {
namespace {

class RangeFixture : public LayerFixture {
 protected:
  // One output of 32 weights that are all 1.
  Weights FastOnes() {
    const Values matrix(SLUICE_Q8_0, 1, 32);
    std::memset(matrix.Row(0), 1, matrix.RowBytes());
    SetScales(*FindBlockFormat(SLUICE_Q8_0), matrix.Row(0), 1, 0);
    return {context, matrix, nullptr, SLUICE_PACK, SLUICE_PRECISION_FAST};
  }
};

SLUICE_SUITE_OF(Range, RangeFixture);

TEST_P(Range, AnInfinityIsNotLostInAGelu) {
  std::vector<float> x(32, 1);
  x[0] = INFINITY;
  const Values out(SLUICE_F32, 1, 1);
  context.Ffn(SLUICE_GELU, nullptr, FastOnes(), Weights(context, OneRow({1})), OneRow(x), out);
  EXPECT_TRUE(out.Get(0, 0) == INFINITY || std::isnan(out.Get(0, 0))) << out.Get(0, 0);
}

TEST_P(Range, AnInfiniteInputGivesTheExactInfinityOrNan) {
  std::vector<sluice_dtype> dtypes(std::begin(kFloatDtypes), std::end(kFloatDtypes));
  for (const BlockFormat& format : kBlockFormats) dtypes.push_back(format.dtype);
  Values x = Values::Gaussian(random, SLUICE_F32, 3, 256);
  x.Set(0, 0, INFINITY);
  x.Set(1, 77, -INFINITY);
  x.Set(2, 200, INFINITY);
  x.Set(2, 201, -INFINITY);
  for (const sluice_dtype dtype : dtypes) {
    const Layer layer(random, dtype, 20, 256);
    for (const sluice_precision precision : {SLUICE_PRECISION_FULL, SLUICE_PRECISION_FAST}) {
      const Values out(SLUICE_F32, 3, 20);
      context.Linear(layer.Load(context, SLUICE_PACK, precision), x, out);
      for (int64_t row = 0; row < 3; ++row) {
        const Row exact = layer(RowOf(x, row));
        for (int64_t col = 0; col < 20; ++col) {
          const float y = out.Get(row, col);
          ASSERT_TRUE(y == exact[col] || std::isnan(y))
              << Name(dtype) << " gives " << y << ", not " << exact[col];
        }
      }
    }
  }
}

TEST_P(Range, SmallNormalInputsSurviveFlushToZero) {
  const Weights ones = FastOnes();
  for (const float value : {1e-36f, -1e-37f, 1.2e-38f}) {
    const Values x = OneRow(std::vector<float>(32, value));
    const Values out(SLUICE_F32, 1, 1);
    FlushToZero(), context.Linear(ones, x, out);
    EXPECT_NEAR(out.Get(0, 0) / value, 32, 1e-3) << value;
  }
}

TEST_P(Range, BlockLayersKeepTheirBoundOnSmallInputsUnderFlushToZero) {
  const Values x = Values::Gaussian(random, SLUICE_F32, 3, 256, 3e-37f);
  for (const BlockFormat& format : kBlockFormats) {
    const Layer up(random, format.dtype, 256, 256), down(random, format.dtype, 64, 256);
    const Weights ups = up.Load(context, SLUICE_PACK, SLUICE_PRECISION_FAST);
    const Weights downs = down.Load(context, SLUICE_PACK, SLUICE_PRECISION_FAST);
    const Values out(SLUICE_F32, 3, 64);
    FlushToZero(), context.Linear(downs, x, out);
    EXPECT_TRUE(Accurate(out, x, std::cref(down), kInt8LayerBound)) << format.name;
    FlushToZero(), context.Ffn(SLUICE_TANH, nullptr, ups, downs, x, out);
    const auto ffn = [&](const Row& row) { return down(up(row)); };  // tanh x is x here
    EXPECT_TRUE(Accurate(out, x, ffn, kInt8LayerBound)) << format.name;
  }
}

}  // namespace
}  // namespace sluice::test
