// Weights as frameworks keep them: borrowed floats, [inputs, outputs], and gate and up interleaved.

#include <functional>
#include <string>
#include <utility>

#include "tests/layer_fixture.h"

namespace sluice::test {
namespace {

class ArrangementFixture : public LayerFixture {
 protected:
  void SetUp() override { SLUICE_CPU_ONLY(); }

  Values Run(const Weights& weights, const Values& x, int64_t outputs) {
    Values out(SLUICE_F32, x.rows(), outputs, 1);
    context.Linear(weights, x, out);
    EXPECT_TRUE(out.PaddingUntouched());
    return out;
  }

  // Calls test(dtype, transposed, storage, precision) for each kind of floats.
  template <class Test>
  static void ForEachKind(const Test& test) {
    for (const sluice_dtype dtype : kFloatDtypes) {
      for (int kind = 0; kind < (dtype == SLUICE_BF16 ? 8 : 4); ++kind) {
        SCOPED_TRACE(std::string(Name(dtype)) + ", kind " + std::to_string(kind));
        test(dtype, kind % 2 != 0, kind / 2 % 2, kind / 4);
      }
    }
  }
};

SLUICE_SUITE_OF(Arranged, ArrangementFixture);

TEST_P(Arranged, FloatsHoldTheirBoundAndGiveTheSameBitsInAnyBatch) {
  ForEachKind([&](sluice_dtype dtype, bool transposed, sluice_storage storage,
                  sluice_precision precision) {
    for (const auto& [outputs, inputs] : {std::pair{70, 19}, {135, 298}, {33, 803}}) {
      Layer layer(random, dtype, outputs, inputs, true, 3);
      if (transposed) layer.Transpose(5);
      const Weights weights = layer.Load(context, storage, precision);
      const Values x = Values::Gaussian(random, SLUICE_F32, 41, inputs);
      const Values all = Run(weights, x, outputs);
      EXPECT_TRUE(Accurate(Crop(all, 0, 2, 0, outputs), Crop(x, 0, 2, 0, inputs), std::cref(layer),
                           precision == SLUICE_PRECISION_FAST ? FastBound(dtype) : kLayerBound));
      for (const int64_t rows : {1, 2, 3, 4, 5, 8, 9, 32, 33}) {
        EXPECT_TRUE(SameBits(Run(weights, Crop(x, 1, rows, 0, inputs), outputs),
                             Crop(all, 1, rows, 0, outputs)))
            << rows << " rows of " << inputs << " inputs";
      }
    }
  });
}

// A task of few rows takes many N blocks of a transposed matrix at once.
TEST_P(Arranged, ColumnsGiveThePackedBitsAtAnyWidthOnAnyThreads) {
  for (const int64_t outputs : {1, 63, 65, 1100, 4099}) {
    Layer layer(random, SLUICE_F16, outputs, 37, true);
    const Values x = Values::Gaussian(random, SLUICE_F32, 3, 37);
    const Values expected = Run(layer.Load(context), x, outputs);
    layer.Transpose();
    for (const int32_t threads : {1, 7}) {
      context = Context(backend(), threads);
      EXPECT_TRUE(SameBits(Run(layer.Load(context, SLUICE_BORROW), x, outputs), expected));
    }
  }
}

TEST_P(Arranged, ColumnsReadBackAndMayBeSliced) {
  for (const sluice_storage storage : Storages()) {
    Layer layer(random, SLUICE_BF16, 100, 45, true);
    layer.Transpose(1);
    const Weights weights = layer.Load(context, storage);
    const Values copy(SLUICE_BF16, 45, 100), part(SLUICE_BF16, 45, 50);
    weights.Read(copy);
    EXPECT_TRUE(SameBits(copy, layer.stored()));

    const Weights slice = weights.Slice(32, 50);
    slice.Read(part);
    EXPECT_TRUE(SameBits(part, Crop(copy, 0, 45, 32, 50)));
    const Values x = Values::Gaussian(random, SLUICE_F32, 2, 45);
    EXPECT_TRUE(SameBits(Run(slice, x, 50), Crop(Run(weights, x, 100), 0, 2, 32, 50)));
  }
}

// Tiny rows are scaled up, and then huge weights overflow, which makes the layer compute them
// again.
TEST_P(Arranged, FloatsLoseNoRange) {
  for (const bool transposed : {false, true}) {
    Layer layer(random, SLUICE_F32, 150, 300);
    for (int64_t col = 0; col < 300; ++col) layer.matrix.Set(140, col, 0x1p126f);
    if (transposed) layer.Transpose();
    const Values x = Values::Gaussian(random, SLUICE_F32, 2, 300, 0x1p-70f);
    EXPECT_TRUE(Accurate(Run(layer.Load(context, SLUICE_BORROW), x, 150), x, std::cref(layer)));
  }
}

TEST_P(Arranged, InterleavedGateAndUpGiveTheBitsOfSeparateOnes) {
  const auto test = [&](sluice_dtype dtype, bool transposed, sluice_storage storage,
                        sluice_precision precision) {
    Layer both(random, dtype, 2 * 288, 64, true);
    if (transposed) both.Transpose();
    const Layer gate = both.EveryOther(0), up = both.EveryOther(1), down(random, dtype, 40, 288);
    const Weights paired = both.Load(context, storage, precision, true),
                  gates = gate.Load(context, storage, precision),
                  ups = up.Load(context, storage, precision),
                  downs = down.Load(context, storage, precision);
    for (const int64_t rows : {1, 5, 40}) {
      const Values x = Values::Gaussian(random, SLUICE_F32, rows, 64);
      const Values out(SLUICE_F32, rows, 40), expected(SLUICE_F32, rows, 40);
      context.Ffn(SLUICE_QUICK_GELU, &paired, paired, downs, x, out, {0.7f, 1});
      context.Ffn(SLUICE_QUICK_GELU, &gates, ups, downs, x, expected, {0.7f, 1});
      EXPECT_TRUE(SameBits(out, expected)) << rows << " rows";
    }
  };
  ForEachKind(test);
  test(SLUICE_MXFP4, false, SLUICE_BORROW, SLUICE_PRECISION_FAST);
}

TEST_P(Arranged, WeightsAreRefusedWithTheCause) {
  const Values floats(SLUICE_F32, 6, 3), blocks(SLUICE_Q8_0, 32, 32), x(SLUICE_F32, 1, 3),
      out(SLUICE_F32, 1, 6);
  const auto create = [&](const sluice_matrix& matrix, int32_t transposed, int32_t interleaved) {
    const sluice_weights_options options{sizeof(options), nullptr,     0,      0,
                                         transposed,      interleaved, nullptr};
    sluice_weights* weights = nullptr;
    return sluice_weights_create(context.get(), &matrix, &options, &weights);
  };
  EXPECT_TRUE(Refused(create(floats, 2, 0), "transposed is 2"));
  EXPECT_TRUE(Refused(create(floats, 0, -1), "interleaved is -1"));
  EXPECT_TRUE(Refused(create(floats, 1, 1), "3 outputs, but interleaving needs an even number"));
  EXPECT_TRUE(Refused(create(blocks, 1, 0), "only f32, f16 and bf16 can be transposed",
                      SLUICE_UNSUPPORTED));

  const Weights paired(context, floats, nullptr, SLUICE_BORROW, 0, {false, true}),
      plain(context, floats);
  const sluice_matrix in = x, result = out;
  const auto ffn = [&](const sluice_weights* gate, const Weights& up) {
    return sluice_ffn(context.get(), SLUICE_SILU, nullptr, gate, up.get(), plain.get(), &in,
                      &result);
  };
  EXPECT_TRUE(Refused(ffn(nullptr, paired), "up is interleaved"));
  EXPECT_TRUE(Refused(ffn(plain.get(), paired), "up is interleaved"));
  EXPECT_TRUE(Refused(ffn(paired.get(), plain), "gate is interleaved"));
  sluice_weights* slice = nullptr;
  EXPECT_TRUE(Refused(sluice_weights_slice(paired.get(), 1, 2, nullptr, &slice), "even"));
  EXPECT_TRUE(out.Untouched());
}

SLUICE_SUITE(ArrangedOnCuda);

TEST_P(ArrangedOnCuda, WeightsAreUnsupported) {
  if (!IsGpu(backend())) GTEST_SKIP() << "this is about CUDA";
  const Values values(SLUICE_F32, 8, 8);
  const sluice_matrix matrix = values;
  for (const int32_t transposed : {0, 1}) {
    const sluice_weights_options options{sizeof(options), nullptr,        0,      0,
                                         transposed,      1 - transposed, nullptr};
    sluice_weights* weights = nullptr;
    EXPECT_TRUE(Refused(sluice_weights_create(context.get(), &matrix, &options, &weights),
                        transposed != 0 ? "transposed" : "interleaved", SLUICE_UNSUPPORTED));
  }
  sluice_stack* stack = nullptr;
  EXPECT_TRUE(Refused(sluice_stack_create(context.get(), &matrix, 1, 0, nullptr, &stack),
                      "has no stacks", SLUICE_UNSUPPORTED));
}

}  // namespace
}  // namespace sluice::test
