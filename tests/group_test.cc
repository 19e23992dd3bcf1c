// sluice_linear_group and sluice_weights_slice.

#include <cstring>
#include <optional>
#include <vector>

#include "tests/layer_fixture.h"

namespace sluice::test {
namespace {

Values ProductOf(Context& context, const Weights& weights, const Values& x, int64_t outputs) {
  Values out(SLUICE_F32, x.rows(), outputs);
  context.Linear(weights, x, out);
  return out;
}

SLUICE_SUITE_OF(LinearGroup, LayerFixture);

TEST_P(LinearGroup, GivesTheBitsOfSeparateCalls) {
  std::vector<Layer> layers;
  for (const auto& [dtype, outputs] : {std::pair<sluice_dtype, int>{SLUICE_Q4_0, 130},
                                       {SLUICE_F16, 33},
                                       {SLUICE_F32, 0},
                                       {SLUICE_BF16, 16},
                                       {SLUICE_Q4_0, 1},
                                       {SLUICE_Q8_0, 40}}) {
    layers.emplace_back(random, dtype, outputs, 64, true);
  }
  std::vector<Weights> weights;
  std::vector<const Weights*> list;
  weights.reserve(layers.size());
  for (size_t i = 0; i < layers.size(); ++i) {
    weights.push_back(
        layers[i].Load(context, Storages()[i % 3 % Storages().size()], SLUICE_PRECISION_FAST));
    list.push_back(&weights.back());
  }
  // The last is two row blocks on a CPU.
  for (const int64_t rows : {1, 3, IsGpu(backend()) ? 0 : 270}) {
    const Values x = Values::Gaussian(random, SLUICE_F16, rows, 64, 1, 1);
    // The outputs are columns of one buffer, with a column between each two.
    const Values together(SLUICE_F32, rows, 226), apart(SLUICE_F32, rows, 226);
    std::vector<sluice_matrix> outs;
    for (int64_t i = 0, col = 0; i < 6; col += layers[i++].matrix.rows() + 1) {
      outs.push_back(together.Slice(0, rows, col, layers[i].matrix.rows()));
      context.Linear(weights[i], x, apart.Slice(0, rows, col, layers[i].matrix.rows()));
    }
    context.LinearGroup(list.data(), 6, x, outs.data());
    EXPECT_TRUE(SameBits(together, apart));
  }
}

TEST_P(LinearGroup, RunsEachLayerWhereItsWeightsAre) {
  Context automatic("auto"), baseline(Backends().back());
  const Layer layer(random, SLUICE_Q8_0, 40, 64);
  const Weights here = layer.Load(context, SLUICE_PACK, SLUICE_PRECISION_FAST);
  const Weights there = layer.Load(baseline, SLUICE_PACK, SLUICE_PRECISION_FAST);
  const Values x = Values::Gaussian(random, SLUICE_F32, 2, 64);
  const Values first(SLUICE_F32, 2, 40), second(SLUICE_F32, 2, 40);
  automatic.LinearGroup({&here, &there}, x, {first, second});
  EXPECT_TRUE(SameBits(first, ProductOf(context, here, x, 40)));
  EXPECT_TRUE(SameBits(second, ProductOf(baseline, there, x, 40)));
}

TEST_P(LinearGroup, IsRefusedWithoutWriting) {
  const Values matrix = Values::Gaussian(random, SLUICE_F32, 8, 8), buffer(SLUICE_F32, 2, 24);
  const Weights weights(context, matrix, nullptr, Storages().back());
  const Weights other(context, Values::Gaussian(random, SLUICE_F32, 8, 8));
  const sluice_matrix x = buffer.Slice(0, 2, 0, 8), a = buffer.Slice(0, 2, 8, 8),
                      b = buffer.Slice(0, 2, 16, 8);
  const sluice_weights* list[] = {weights.get(), other.get()};
  const auto call = [&](const sluice_matrix& first, const sluice_matrix& second,
                        int32_t count = 2) {
    const sluice_matrix outs[] = {first, second};
    return sluice_linear_group(context.get(), list, count, &x, outs);
  };
  EXPECT_TRUE(Refused(call(a, buffer.Slice(0, 2, 15, 8)), "outs[1] overlaps outs[0]"));
  EXPECT_TRUE(Refused(call(b, x), "outs[1] overlaps x"));
  EXPECT_TRUE(Refused(call(a, buffer.Slice(0, 2, 16, 7)), "layer 1: out has 7 columns"));
  EXPECT_TRUE(Refused(call(a, buffer.Slice(0, 1, 16, 8)), "layer 1: x has 2 rows"));
  EXPECT_TRUE(Refused(call(a, b, -1), "count is -1"));
  EXPECT_TRUE(Refused(call(a, b, 65), "count is 65; expected 0 to 64"));
  if (!IsGpu(backend())) {
    const sluice_matrix borrowed = matrix.Slice(0, 2, 0, 8);
    EXPECT_TRUE(Refused(call(a, borrowed), "outs[1] overlaps the memory that weights[0] borrows"));
    std::swap(list[0], list[1]);
    EXPECT_TRUE(Refused(call(borrowed, b), "outs[0] overlaps the memory that weights[1] borrows"));
  }
  EXPECT_TRUE(Refused(sluice_linear_group(context.get(), nullptr, 1, &x, &a), "weights is NULL"));
  EXPECT_TRUE(Refused(sluice_linear_group(context.get(), list, 1, &x, nullptr), "outs is NULL"));
  list[1] = nullptr;
  EXPECT_TRUE(Refused(call(a, b), "layer 1: weights is NULL"));
  EXPECT_THROW(context.LinearGroup({&weights}, x, {a, b}), Error);
  EXPECT_EQ(sluice_linear_group(context.get(), nullptr, 0, &x, nullptr), SLUICE_OK);
  EXPECT_TRUE(buffer.Untouched());
}

SLUICE_SUITE_OF(WeightSlice, LayerFixture);

TEST_P(WeightSlice, GivesThoseOutputsAndOutlivesTheWhole) {
  SLUICE_CPU_ONLY();
  std::vector<sluice_dtype> dtypes(std::begin(kFloatDtypes), std::end(kFloatDtypes));
  for (const BlockFormat& format : kBlockFormats) dtypes.push_back(format.dtype);
  const Values one = Values::Gaussian(random, SLUICE_F32, 1, 256);
  const Values several = Values::Gaussian(random, SLUICE_F32, 7, 256);
  for (const sluice_dtype dtype : dtypes) {
    const Layer layer(random, dtype, 135, 256, true, 1);
    for (const sluice_storage storage : Storages()) {
      std::optional<Weights> whole = layer.Load(context, storage, SLUICE_PRECISION_FAST);
      const Values all[] = {ProductOf(context, *whole, one, 135),
                            ProductOf(context, *whole, several, 135)};
      const int64_t first = storage == SLUICE_PACK ? 32 : 13;
      // One ends within a panel. The other is a slice of a slice, and ends where the whole does.
      const Weights middle = whole->Slice(first, 70);
      const Weights last = whole->Slice(first, 135 - first).Slice(64, 71 - first);
      whole.reset();
      for (const Values& expected : all) {
        const Values& x = expected.rows() == 1 ? one : several;
        EXPECT_TRUE(
            SameBits(ProductOf(context, middle, x, 70), Crop(expected, 0, x.rows(), first, 70)))
            << Name(dtype);
        EXPECT_TRUE(SameBits(ProductOf(context, last, x, 71 - first),
                             Crop(expected, 0, x.rows(), first + 64, 71 - first)))
            << Name(dtype);
      }
      const Values read(dtype, 70, 256);
      middle.Read(read);
      for (int64_t row = 0; row < 70; ++row) {
        ASSERT_EQ(std::memcmp(read.Row(row), layer.matrix.Row(first + row), read.RowBytes()), 0);
      }
    }
  }
}

TEST_P(WeightSlice, TakesACopyOfANewBias) {
  SLUICE_CPU_ONLY();
  const Values x = Values::Gaussian(random, SLUICE_F32, 2, 20);
  for (const bool biased : {false, true}) {
    const Layer layer(random, SLUICE_F32, 40, 20, biased);
    std::vector<float> bias = {1, 2, 3, 4, 5};
    const Weights expected(context, layer.matrix.Slice(32, 5, 0, 20), bias.data());
    const Weights slice = layer.Load(context).Slice(32, 5, bias.data());
    bias.assign(5, NAN);
    EXPECT_TRUE(SameBits(ProductOf(context, slice, x, 5), ProductOf(context, expected, x, 5)));
  }
}

TEST_P(WeightSlice, IsRefusedOutsideTheWholeOrItsPanels) {
  const Weights whole = Layer(random, SLUICE_F32, 64, 8).Load(context);
  const auto slice = [&](int64_t first, int64_t outputs) {
    auto* made = const_cast<sluice_weights*>(whole.get());
    const sluice_status status = sluice_weights_slice(whole.get(), first, outputs, nullptr, &made);
    EXPECT_EQ(made == nullptr, status != SLUICE_OK);
    if (status == SLUICE_OK) sluice_weights_destroy(made);
    return status;
  };
  EXPECT_TRUE(Refused(slice(32, 33), "first is 32 and outputs is 33, but weights has only 64"));
  EXPECT_TRUE(Refused(slice(INT64_MAX, INT64_MAX), "has only 64"));
  EXPECT_TRUE(Refused(slice(-32, 32), "neither may be negative"));
  EXPECT_TRUE(Refused(sluice_weights_slice(whole.get(), 0, 1, nullptr, nullptr), "out is NULL"));
  if (IsGpu(backend())) {
    EXPECT_TRUE(Refused(slice(0, 32), "has no slices", SLUICE_UNSUPPORTED));
  } else {
    EXPECT_TRUE(Refused(slice(16, 16), "first is 16, but packed weights need a multiple of 32"));
    EXPECT_EQ(slice(64, 0), SLUICE_OK);
  }
}

}  // namespace
}  // namespace sluice::test
