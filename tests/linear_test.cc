// sluice_linear, and the life of weights.

#include <cmath>
#include <functional>
#include <optional>
#include <thread>
#include <tuple>
#include <vector>

#include "tests/layer_fixture.h"

namespace sluice::test {
namespace {

class LinearFixture : public LayerFixture {
 protected:
  Values Run(const Weights& weights, const Values& x, int64_t outputs,
             sluice_dtype dtype = SLUICE_F32) {
    Values out(dtype, x.rows(), outputs, 1);
    context.Linear(weights, x, out);
    EXPECT_TRUE(out.PaddingUntouched());
    return out;
  }

  // Small integers, whose sums are exact in any order: so even one output can be judged.
  void ExpectExact(int64_t rows, int64_t outputs, int64_t inputs) {
    const auto fill = [&](Values& values) {
      for (int64_t i = 0; i < values.rows() * values.cols(); ++i) {
        values.Set(i / values.cols(), i % values.cols(), static_cast<float>(random.Below(17)) - 8);
      }
    };
    Values x(SLUICE_F32, rows, inputs, 2);
    fill(x);
    Layer layer(random, SLUICE_F32, outputs, inputs, true);
    fill(layer.matrix);
    for (float& bias : layer.bias) bias = std::round(bias * 100);
    std::vector<Row> expected(rows);
    for (int64_t row = 0; row < rows; ++row) expected[row] = layer(RowOf(x, row));
    for (const sluice_dtype dtype : kFloatDtypes) {
      layer.matrix = layer.matrix.As(dtype, 1);
      for (const sluice_storage storage : Storages()) {
        const Values out = Run(layer.Load(context, storage), x, outputs);
        for (int64_t row = 0; row < rows; ++row) {
          ASSERT_EQ(RowOf(out, row), expected[row])
              << Name(dtype) << ", storage " << storage << ", row " << row << " of " << rows
              << " x " << inputs << " -> " << outputs;
        }
      }
    }
  }
};

SLUICE_SUITE_OF(Linear, LinearFixture);
SLUICE_SUITE_OF(StoredWeights, LinearFixture);

TEST_P(Linear, TakesAnyNumberOfRows) {
  for (int64_t rows = 0; rows <= 38; ++rows) ExpectExact(rows, 70, 261);
  for (const int64_t rows : {264, 265, 531}) ExpectExact(rows, 35, 19);
}

TEST_P(Linear, TakesAnyNumberOfOutputs) {
  for (int64_t outputs = 0; outputs <= 131; ++outputs) {
    for (const int64_t rows : {1, 4, 17, Many(21)}) ExpectExact(rows, outputs, 9);
  }
}

TEST_P(Linear, TakesAnyNumberOfInputs) {
  for (const int64_t rows : {1, 4, 17, Many(21)}) {
    for (int64_t inputs = 0; inputs <= 35; ++inputs) ExpectExact(rows, 33, inputs);
    for (const int64_t inputs : {255, 256, 257, 513, 4095, 4096, 4099})
      ExpectExact(rows, 33, inputs);
  }
}

TEST_P(Linear, HoldsItsBound) {
  for (const sluice_dtype dtype : kFloatDtypes) {
    for (const sluice_storage storage : Storages()) {
      for (const auto& [precision, inputs] : {std::pair{SLUICE_PRECISION_FULL, 3001},
                                              {SLUICE_PRECISION_FAST, 1001},
                                              {SLUICE_PRECISION_FAST, 1106}}) {
        const Layer layer(random, dtype, 100, inputs, true);
        const Weights weights = layer.Load(context, storage, precision);
        for (const int64_t rows : {1, 7, Many(22)}) {
          const Values x = Values::Gaussian(random, SLUICE_F32, rows, inputs);
          EXPECT_TRUE(
              Accurate(Run(weights, x, 100), x, std::cref(layer),
                       precision == SLUICE_PRECISION_FAST ? FastBound(dtype) : kLayerBound));
        }
      }
    }
  }
}

// A GPU cuts the first of these both ways, to widen it, and the second across its inputs.
TEST_P(Linear, HoldsItsBoundOnLargeWeights) {
  for (const auto& [dtype, outputs, inputs] :
       {std::tuple{SLUICE_BF16, 4100, 2051}, {SLUICE_F32, 20, 33'001}}) {
    const Layer layer(random, dtype, outputs, inputs);
    const Values x = Values::Gaussian(random, SLUICE_F32, Many(17), inputs);
    const Values out = Run(layer.Load(context), x, outputs);
    EXPECT_TRUE(
        Accurate(Crop(out, 16, 1, 0, outputs), Crop(x, 16, 1, 0, inputs), std::cref(layer)));
  }
}

TEST_P(Linear, HoldsItsBoundOverAMillionInputs) {
  const Layer layer(random, SLUICE_F32, 8, 1 << 20);
  const Values x = Values::Gaussian(random, SLUICE_F32, 1, 1 << 20);
  for (const sluice_storage storage : Storages()) {
    EXPECT_TRUE(Accurate(Run(layer.Load(context, storage), x, 8), x, std::cref(layer)));
  }
}

// A layer this wide gets low row blocks, whose height depends on the threads' own scratch.
TEST_P(Linear, GivesTheSameBitsHoweverTheRowsAreBlocked) {
  SLUICE_CPU_ONLY();
  const Layer layer(random, SLUICE_F32, 2, 349'184);
  const Weights weights = layer.Load(context, SLUICE_BORROW);
  const Values x = Values::Gaussian(random, SLUICE_F32, 24, 349'184);
  const Values expected(SLUICE_F32, 24, 2);
  Context(backend(), 1).Linear(weights, x, expected);
  const Values out(SLUICE_F32, 24, 2);
  Context(backend(), 4).Linear(weights, x, out);
  EXPECT_TRUE(SameBits(out, expected));
}

TEST_P(Linear, WidensItsInputAndRoundsItsOutputOnce) {
  const Weights weights = Layer(random, SLUICE_F32, 75, 300, true).Load(context);
  for (const sluice_dtype from : kFloatDtypes) {
    const Values x = Values::Gaussian(random, from, 19, 300, 1, 3);
    const Values wide = Run(weights, x.As(SLUICE_F32), 75);
    for (const sluice_dtype to : kFloatDtypes) {
      EXPECT_TRUE(SameBits(Run(weights, x, 75, to), wide.As(to)));
    }
  }
}

TEST_P(Linear, RoundsTiesSubnormalsOverflowsAndNansAsIeeeDoes) {
  const Weights identity(context, OneRow({1}));
  Values x(SLUICE_F32, 1 << 17, 1);
  for (uint32_t i = 0; i < x.rows(); ++i) {
    // Every f16 and bf16 tie has these low bits, or is next to one that has.
    const auto tie = static_cast<uint32_t>(random.Bits()) & ~0xFFFu;
    x.SetBits(i, 0, tie + i % 3 - 1);
  }
  x.SetBits(0, 0, 0x7FFFFFFF);
  x.SetBits(1, 0, 0xFFFFFFFF);
  for (int64_t row = 2; row < x.rows(); ++row) x.Set(row, 0, x.Get(row, 0) + 0);  // as a sum has -0
  for (const sluice_dtype to : {SLUICE_F16, SLUICE_BF16}) {
    EXPECT_TRUE(SameBits(Run(identity, x, 1, to), x.As(to)));
  }
}

#ifdef SLUICE_TEST_NEWER_DOTS
// Shows that the build has replaced the library's header, without which it would test nothing new.
TEST_P(Linear, RoundsItsInputsOnTheEmulatedBf16DotProduct) {
  if (backend() != "sse2") GTEST_SKIP() << "only sse2 emulates it";
  const Weights ones(context, OneRow({1, 1}, SLUICE_BF16), nullptr, SLUICE_PACK,
                     SLUICE_PRECISION_FAST);
  EXPECT_EQ(Run(ones, OneRow({1.001f, 0}), 1).Get(0, 0), 1);
}
#endif

TEST_P(Linear, ReadsEvery16BitWeight) {
  for (const sluice_dtype dtype : {SLUICE_F16, SLUICE_BF16}) {
    const Values all = EveryValue(dtype);
    for (const int64_t rows : {1, Many(21)}) {
      // A GPU has a block for every few outputs, and all of them are too many to emulate.
      const int64_t step = !IsGpu(backend()) ? 1 : rows == 1 ? 64 : 16;
      const int64_t outputs = all.cols() / step;
      const sluice_matrix column = View(all.floats(), outputs, 1, step * 2, dtype);
      Values expected(SLUICE_F32, 1, outputs);
      for (int64_t i = 0; i < outputs; ++i) expected.Set(0, i, 0 + all.Get(0, i * step));
      Values ones(SLUICE_F32, rows, 1);
      for (int64_t row = 0; row < rows; ++row) ones.Set(row, 0, 1);
      for (const sluice_storage storage : Storages()) {
        Values out = Run({context, column, nullptr, storage}, ones, outputs);
        out.Set(rows - 1, outputs / 2,
                0 + out.Get(rows - 1, outputs / 2));  // 1 * -0 is either zero
        EXPECT_TRUE(SameBits(Crop(out, rows - 1, 1, 0, outputs), expected));
      }
    }
  }
}

TEST_P(Linear, DoesNotLetAnOutlierWipeItsNeighbours) {
  std::vector<float> x(32, 1), w(32, 1);
  x[0] = 1000;
  w[0] = 0;
  for (const sluice_dtype dtype : kFloatDtypes) {
    EXPECT_EQ(Run({context, OneRow(w, dtype)}, OneRow(x), 1).Get(0, 0), 31);
  }
}

TEST_P(Linear, IgnoresWhatAnEarlierCallLeftInScratch) {
  const Layer wide(random, SLUICE_F32, 40, 300);
  const Layer narrow(random, SLUICE_F32, 40, 259);
  for (const sluice_storage storage : Storages()) {
    for (const int64_t rows : {2, Many(20)}) {
      Run(wide.Load(context, storage), Values(SLUICE_F32, rows, 300), 40);  // all NaN
      const Values x = Values::Gaussian(random, SLUICE_F32, rows, 259);
      EXPECT_TRUE(Accurate(Run(narrow.Load(context, storage), x, 40), x, std::cref(narrow)));
    }
  }
}

TEST_P(StoredWeights, ReadBackBitForBit) {
  for (const sluice_dtype dtype : kFloatDtypes) {
    for (const auto& [rows, cols] :
         {std::pair{1, 1}, {0, 5}, {5, 0}, {33, 47}, {33, 48}, {700, 801}}) {
      Values matrix(dtype, rows, cols, 3);
      for (int i = 0; i < rows * cols; ++i) {
        matrix.SetBits(i / cols, i % cols, static_cast<uint32_t>(random.Bits()));
      }
      for (const sluice_storage storage : Storages()) {
        const Values out(dtype, rows, cols, 1);
        Weights(context, matrix, nullptr, storage, SLUICE_PRECISION_FAST).Read(out);
        for (int i = 0; i < rows * cols; ++i) {
          ASSERT_EQ(out.Bits(i / cols, i % cols), matrix.Bits(i / cols, i % cols));
        }
        EXPECT_TRUE(out.PaddingUntouched());
      }
    }
  }
}

TEST_P(StoredWeights, OutliveTheirSourceAndTheirContext) {
  const Values x = Values::Gaussian(random, SLUICE_F32, 3, 50);
  std::optional<Layer> layer(std::in_place, random, SLUICE_F16, 40, 50, true);
  const Values expected = Run(layer->Load(context), x, 40);
  std::optional<Context> maker(std::in_place, backend());
  const Weights weights = layer->Load(*maker);
  layer.reset();
  maker.reset();
  EXPECT_EQ(weights.backend(), backend());
  EXPECT_TRUE(SameBits(Run(weights, x, 40), expected));
}

TEST_P(StoredWeights, ServeManyContextsAtOnce) {
  const Weights weights = Layer(random, SLUICE_BF16, 300, 400).Load(context);
  const Values x = Values::Gaussian(random, SLUICE_F32, Many(20), 400);
  const Values expected = Run(weights, x, 300);
  std::vector<std::thread> threads;
  for (const char* name : {backend().c_str(), backend().c_str(), "auto", "auto"}) {
    threads.emplace_back([&, name] {
      Context own(name, 2);
      for (int i = 0; i < 10; ++i) {
        const Values out(SLUICE_F32, x.rows(), 300);
        own.Linear(weights, x, out);
        EXPECT_TRUE(SameBits(out, expected));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST_P(Linear, ReadsABorrowedBiasAtEachCall) {
  SLUICE_CPU_ONLY();
  const Values matrix = OneRow({2, 3}), x = OneRow({1, 10}), out(SLUICE_F32, 1, 1);
  float bias = 100;
  auto options = Defaults<sluice_weights_options>();
  options.borrowed_bias = &bias;
  const Weights weights(context, matrix, options);
  const Weights slice = weights.Slice(0, 1);
  for (const Weights* layer : {&weights, &slice}) {
    bias += 400;
    context.Linear(*layer, x, out);
    EXPECT_EQ(out.Get(0, 0), bias + 32);
  }
  options.bias = &bias;
  EXPECT_THROW(Weights(context, matrix, options), Error);
}

}  // namespace
}  // namespace sluice::test
