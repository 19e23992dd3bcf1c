// Layers whose weights are in GGUF's block formats.

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "tests/layer_fixture.h"

namespace sluice::test {
namespace {

constexpr sluice_precision kPrecisions[] = {SLUICE_PRECISION_FULL, SLUICE_PRECISION_FAST};

class BlocksFixture : public LayerFixture {
 protected:
  static double Bound(sluice_precision precision) {
    return precision == SLUICE_PRECISION_FAST ? kInt8LayerBound : kLayerBound;
  }

  Values Run(const Weights& weights, const Values& x, int64_t outputs) {
    Values out(SLUICE_F32, x.rows(), outputs, 1);
    context.Linear(weights, x, out);
    EXPECT_TRUE(out.PaddingUntouched());
    return out;
  }

  // The same at the top of a larger batch, which may take another kernel.
  Values RunAmongMany(const Weights& weights, const Values& x, int64_t outputs) {
    Values many = Values::Gaussian(random, x.dtype(), 33, x.cols());
    Paste(x, many, 0, 0);
    return Crop(Run(weights, many, outputs), 0, x.rows(), 0, outputs);
  }

  // Calls test(format, precision) for each pair.
  template <class Test>
  static void ForEachKind(const Test& test) {
    for (const BlockFormat& format : kBlockFormats) {
      for (const sluice_precision precision : kPrecisions) {
        SCOPED_TRACE(std::string(format.name) + ", precision " + std::to_string(precision));
        test(format, precision);
      }
    }
  }

  // Every 32 inputs hold +-127 and other integers, so that rounding them to int8 changes nothing.
  Values Int8Tokens(int64_t rows, int64_t cols) {
    Values x(SLUICE_F32, rows, cols, 1);
    for (int64_t i = 0; i < rows * cols; ++i) {
      x.Set(i / cols, i % cols, i % 32 == 7 ? -127 : static_cast<float>(random.Below(255)) - 127);
    }
    return x;
  }
};

SLUICE_SUITE_OF(Blocks, BlocksFixture);

TEST_P(Blocks, DecodeEveryWeightExactlyAtFullPrecision) {
  for (const BlockFormat& format : kBlockFormats) {
    const int64_t inputs = 2 * format.values;
    const Layer layer(random, format.dtype, 5, inputs);
    Values identity(SLUICE_F32, inputs, inputs);
    for (int64_t i = 0; i < inputs * inputs; ++i) {
      identity.Set(i / inputs, i % inputs, i / inputs == i % inputs);
    }
    const Values out = Run(layer.Load(context), identity, 5);
    for (int64_t i = 0; i < 5 * inputs; ++i) {
      ASSERT_EQ(out.Get(i / 5, i % 5), layer.matrix.Get(i % 5, i / 5)) << format.name << " " << i;
    }
  }
}

// On tokens that need no rounding, fast precision too is held to the full bound. Only a GPU rounds
// the weights as well, to bf16, for more than a few rows.
TEST_P(Blocks, TakeAnyShape) {
  ForEachKind([&](const BlockFormat& format, sluice_precision precision) {
    for (const auto& [outputs, blocks] : {std::pair{9, 1}, {35, 9}, {97, 2}}) {
      const int64_t inputs = format.values * (format.values == 32 ? blocks : blocks % 6);
      const Layer layer(random, format.dtype, outputs, inputs, true, 3);
      const Weights weights = layer.Load(context, SLUICE_PACK, precision);
      Layer rounded(random, SLUICE_BF16, 0, 0);
      rounded.matrix = layer.matrix.As(SLUICE_BF16);
      rounded.bias = layer.bias;
      for (const int64_t rows : {1, 2, 7, 33}) {
        const bool rounds = IsGpu(backend()) && precision == SLUICE_PRECISION_FAST && rows == 33;
        const Values x = Int8Tokens(rows, inputs);
        EXPECT_TRUE(Accurate(Run(weights, x, outputs), x, std::cref(rounds ? rounded : layer)));
      }
    }
  });
}

// Small enough for an emulated CPU.
TEST_P(Blocks, RunEachKernelOnASmallLayer) {
  SLUICE_CPU_ONLY();
  ForEachKind([&](const BlockFormat& format, sluice_precision precision) {
    const Layer layer(random, format.dtype, 17, 256);
    const Weights weights = layer.Load(context, SLUICE_BORROW, precision);
    const Values x = Int8Tokens(9, 256), first = Crop(x, 0, 1, 0, 256);
    const Values alone = Run(weights, first, 17);
    EXPECT_TRUE(Accurate(alone, first, std::cref(layer)));
    for (const int64_t rows : {3, 9}) {
      EXPECT_TRUE(SameBits(Crop(Run(weights, Crop(x, 0, rows, 0, 256), 17), 0, 1, 0, 17), alone));
    }
  });
}

// Each count of rows up to 8 has its own loop. The shapes end within a vector of outputs, within a
// group of small blocks, and after several K blocks.
TEST_P(Blocks, GiveTheSameBitsBorrowedOrInAnyBatch) {
  SLUICE_CPU_ONLY();
  ForEachKind([&](const BlockFormat& format, sluice_precision precision) {
    for (const auto& [outputs, blocks] : {std::pair{9, 1}, {35, 9}, {97, 2}, {17, 23}}) {
      const int64_t inputs = format.values * (format.values == 32 ? blocks : blocks % 6);
      const Layer layer(random, format.dtype, outputs, inputs, true, 3);
      const Weights packed = layer.Load(context, SLUICE_PACK, precision);
      const Weights borrowed = layer.Load(context, SLUICE_BORROW, precision);
      const Values x = Values::Gaussian(random, SLUICE_F32, 39, inputs);
      const Values all = Run(packed, x, outputs);
      EXPECT_TRUE(SameBits(Run(borrowed, x, outputs), all));
      for (const int64_t rows : {1, 2, 3, 4, 5, 6, 7, 8, 9, 15}) {
        EXPECT_TRUE(
            SameBits(Run(rows % 2 == 0 ? packed : borrowed, Crop(x, 3, rows, 0, inputs), outputs),
                     Crop(all, 3, rows, 0, outputs)))
            << rows << " rows";
      }
    }
  });
}

// The largest and smallest weights, under the largest and smallest scales, with tokens at +-127:
// where 16-bit sums would saturate, and f16 scales or sums overflow.
TEST_P(Blocks, AreExactAtTheExtremes) {
  ForEachKind([&](const BlockFormat& format, sluice_precision precision) {
    for (const float scale : {65504.0f, -0x1p-24f}) {
      constexpr uint8_t kBytes[] = {0x00, 0xFF, 0x80, 0x7F};
      const Layer layer(random, format.dtype, 8, format.values);
      for (int row = 0; row < 8; ++row) {
        uint8_t* block = layer.matrix.Row(row);
        std::memset(block, kBytes[row % 4], format.bytes);
        if (format.dtype == SLUICE_Q6_K) std::memset(block + 192, row < 4 ? 0x80 : 0x7F, 16);
        SetScales(format, block, scale, row < 4 ? 0 : -scale);
      }
      const Weights weights = layer.Load(context, SLUICE_PACK, precision);
      for (const int64_t rows : {1, 4, IsGpu(backend()) ? 4 : 12}) {
        Values x(SLUICE_F32, rows, format.values);
        constexpr float kTokens[] = {0x1p60f, -0x1p60f, 0x1p-90f, -0x1p-90f};
        for (int64_t i = 0; i < rows * x.cols(); ++i)
          x.Set(i % rows, i / rows, kTokens[i % rows % 4]);
        EXPECT_TRUE(Accurate(Run(weights, x, 8), x, std::cref(layer))) << scale;
      }
    }
  });
}

TEST_P(Blocks, LoseNoRange) {
  ForEachKind([&](const BlockFormat& format, sluice_precision precision) {
    const Layer layer(random, format.dtype, 40, 256);
    Values x(SLUICE_F32, 4, 256);
    for (int col = 0; col < 256; ++col) {
      x.Set(0, col, 0);
      x.Set(1, col, std::ldexp(random.Gaussian(), -124));
      x.Set(2, col, std::ldexp(random.Gaussian(), 122));
      x.Set(3, col, col == 100 ? FLT_MAX : 0);
    }
    const Weights weights = layer.Load(context, SLUICE_PACK, precision);
    EXPECT_TRUE(Accurate(Run(weights, x, 40), x, std::cref(layer), Bound(precision)));
    EXPECT_TRUE(Accurate(RunAmongMany(weights, x, 40), x, std::cref(layer), Bound(precision)));
  });
}

TEST_P(Blocks, KeepANanOrAnInfinityInItsRowAndCarryItToTheOutput) {
  ForEachKind([&](const BlockFormat& format, sluice_precision precision) {
    const Weights weights =
        Layer(random, format.dtype, 20, 256).Load(context, SLUICE_PACK, precision);
    for (const int64_t rows : {5, 33}) {
      Values x = Values::Gaussian(random, SLUICE_F32, rows, 256);
      Values expected = Run(weights, x, 20);
      x.Set(1, 255, NAN);
      x.Set(2, 33, -NAN);
      x.Set(4, 0, INFINITY);
      const Values out = Run(weights, x, 20);
      Paste(Values(SLUICE_F32, 2, 20), expected, 1, 0);
      EXPECT_TRUE(SameBits(Crop(out, 0, 4, 0, 20), Crop(expected, 0, 4, 0, 20)));
      for (int col = 0; col < 20; ++col) EXPECT_FALSE(std::isfinite(out.Get(4, col)));
    }
  });
}

TEST_P(Blocks, DoNotLetAnOutlierWipeItsNeighboursAtFullPrecision) {
  const Values matrix(SLUICE_Q8_0, 1, 32);
  std::memset(matrix.Row(0), 1, 34);
  SetScales(kBlockFormats[0], matrix.Row(0), 1, 0);
  matrix.Row(0)[2] = 0;
  std::vector<float> x(32, 1);
  x[0] = 1000;
  EXPECT_EQ(Run({context, matrix}, OneRow(x), 1).Get(0, 0), 31);
}

// Each format takes each place in turn, beside others that read their tokens in other encodings.
TEST_P(Blocks, MixFreelyInAnFfnOnAnyNumberOfThreads) {
  std::vector<sluice_dtype> dtypes = {SLUICE_BF16};
  for (const BlockFormat& format : kBlockFormats) dtypes.push_back(format.dtype);
  const auto dtype = [&](size_t index) { return dtypes[index % dtypes.size()]; };
  const Function silu = [](double v) { return Exact(SLUICE_SILU, v); };
  Context other(Backends().back());
  for (int mix = 0; mix < std::max(14, static_cast<int>(dtypes.size())); ++mix) {
    const Layer gate(random, dtype(mix), 512, 256, true);
    const Layer up(random, dtype(mix + mix / 7), 512, 256);
    const Layer down(random, dtype(mix + 3), 70, 512, true);
    const auto precision = [&](int which) { return kPrecisions[mix % 5 != which && mix != 13]; };
    const auto storage = [&](int bit) { return Storages()[(mix >> bit) % Storages().size()]; };
    const Weights gates = gate.Load(mix % 4 == 0 ? other : context, storage(0), precision(0));
    const Weights ups = up.Load(context, storage(1), precision(1));
    const Weights downs = down.Load(context, storage(2), precision(2));
    const int64_t rows = mix % 3 == 0 ? 1 : mix % 3 * 17;
    const Values x = Values::Gaussian(random, kFloatDtypes[mix / 5 % 3], rows, 256);
    const auto run = [&](int32_t threads) {
      Values out(SLUICE_F32, rows, 70);
      Context("auto", threads).Ffn(SLUICE_SILU, &gates, ups, downs, x, out);
      return out;
    };
    const Values out = run(1);
    EXPECT_TRUE(Accurate(
        out, x, [&](const Row& row) { return ExactFfn(silu, &gate, up, down, row); },
        Bound(precision(5))))
        << "mix " << mix;
    if (IsGpu(backend())) continue;
    EXPECT_TRUE(SameBits(run(2 + mix % 2 * 5), out)) << "mix " << mix;
  }
}

TEST_P(Blocks, GiveATokenTheSameBitsAloneAsInALargePrompt) {
  SLUICE_CPU_ONLY();
  const Weights up = Layer(random, SLUICE_Q4_0, 288, 96).Load(context, 0, SLUICE_PRECISION_FAST);
  const Weights down = Layer(random, SLUICE_Q8_0, 40, 288).Load(context, 0, SLUICE_PRECISION_FAST);
  const Values x = Values::Gaussian(random, SLUICE_F32, 601, 96);
  const Values all(SLUICE_F32, 601, 40), alone(SLUICE_F32, 601, 40);
  context.Ffn(SLUICE_GELU, nullptr, up, down, x, all);
  for (int row = 0; row < 601; ++row) {
    context.Ffn(SLUICE_GELU, nullptr, up, down, x.Slice(row, 1, 0, 96), alone.Slice(row, 1, 0, 40));
  }
  EXPECT_TRUE(SameBits(alone, all));
}

TEST_P(Blocks, ReadBackBitForBit) {
  for (const BlockFormat& format : kBlockFormats) {
    for (const auto& [rows, blocks] : {std::pair{1, 1}, {33, 11}}) {
      const Values matrix(format.dtype, rows, blocks * format.values, 1);
      for (int64_t i = 0; i < rows * matrix.RowBytes(); ++i) {
        matrix.Row(i % rows)[i / rows] = static_cast<uint8_t>(random.Bits());
      }
      for (const sluice_storage storage : Storages()) {
        const Values out(format.dtype, rows, matrix.cols(), 2);
        Weights(context, matrix, nullptr, storage).Read(out);
        for (int row = 0; row < rows; ++row) {
          ASSERT_EQ(std::memcmp(out.Row(row), matrix.Row(row), out.RowBytes()), 0) << format.name;
        }
        EXPECT_TRUE(out.PaddingUntouched());
      }
    }
  }
}

// The two least give subnormal scales, and the greatest is 2^127, not NaN.
TEST_P(Blocks, DecodeEveryMxfp4Exponent) {
  const Values matrix(SLUICE_MXFP4, 256, 32), decoded(SLUICE_F32, 256, 32);
  for (int e = 0; e < 256; ++e) {
    std::memset(matrix.Row(e), 0, 17);
    matrix.Row(e)[0] = static_cast<uint8_t>(e);
    matrix.Row(e)[1] = 0x09;  // input 0 has the weight -0.5 * 2^(e - 127)
  }
  context.Convert(matrix, decoded);
  for (const sluice_precision precision : kPrecisions) {
    const Weights weights(context, matrix, nullptr, SLUICE_PACK, precision);
    std::vector<float> x(32, 0);
    x[0] = 1;
    x[1] = 127;  // so that rounding to int8 changes nothing
    const Values alone = Run(weights, OneRow(x), 256);
    EXPECT_TRUE(SameBits(RunAmongMany(weights, OneRow(x), 256), alone));
    for (int e = 0; e < 256; ++e) {
      ASSERT_EQ(decoded.Get(e, 0), -std::ldexp(1.0f, e - 128)) << e;
      ASSERT_EQ(alone.Get(0, e), decoded.Get(e, 0)) << e;
    }
  }
}

// Above 240, a scale times a dot product of int8 values can overflow, as docs/numerics.md says.
TEST_P(Blocks, OfMxfp4MayBeHugeOrTinyWhereTheInputsAreTheOpposite) {
  for (const sluice_precision precision : kPrecisions) {
    const int most = precision == SLUICE_PRECISION_FAST ? 240 : 252;
    for (const auto& [exponent, input] : {std::pair{most, 0x1p-50f}, {0, 0x1p100f}}) {
      const Values matrix(SLUICE_MXFP4, 1, 32);
      std::memset(matrix.Row(0), 0x77, 17);  // each weight is 6 * 2^(exponent - 127)
      matrix.Row(0)[0] = static_cast<uint8_t>(exponent);
      const Weights weights(context, matrix, nullptr, SLUICE_PACK, precision);
      const Values x = OneRow(std::vector<float>(32, input));
      const double exact = std::ldexp(32.0 * 6 * input, exponent - 127);
      EXPECT_NEAR(Run(weights, x, 1).Get(0, 0) / exact, 1, 1e-6) << exponent;
      EXPECT_NEAR(RunAmongMany(weights, x, 1).Get(0, 0) / exact, 1, 1e-6) << exponent;
    }
  }
}

TEST_P(Blocks, OfMxfp4NeedNoAlignment) {
  const Layer layer(random, SLUICE_MXFP4, 37, 64);
  std::vector<uint8_t> bytes(1 + 37 * 35);
  for (int row = 0; row < 37; ++row) std::memcpy(&bytes[1 + row * 35], layer.matrix.Row(row), 34);
  const sluice_matrix odd{&bytes[1], 37, 64, 35, SLUICE_MXFP4, SLUICE_HOST};
  const Values x = Values::Gaussian(random, SLUICE_F32, 3, 64);
  for (const sluice_storage storage : Storages()) {
    EXPECT_TRUE(
        SameBits(Run({context, odd, nullptr, storage}, x, 37), Run(layer.Load(context), x, 37)));
  }
}

TEST_P(Blocks, MayBeEmpty) {
  ForEachKind([&](const BlockFormat& format, sluice_precision precision) {
    const Layer layer(random, format.dtype, 3, 0, true);
    const Values x(SLUICE_F32, 2, 0);
    EXPECT_TRUE(
        Accurate(Run(layer.Load(context, SLUICE_PACK, precision), x, 3), x, std::cref(layer)));
  });
}

}  // namespace
}  // namespace sluice::test
