// sluice_ffn.

#include <cfloat>
#include <cmath>
#include <functional>
#include <optional>
#include <string>
#include <tuple>

#include "tests/layer_fixture.h"

namespace sluice::test {
namespace {

// Three layers, and the same as Weights.
struct Block {
  Block(Context& context, Random& random, sluice_dtype dtype, sluice_storage storage,
        int64_t inputs, int64_t hidden, int64_t outputs, bool biased = true)
      : gate(random, dtype, hidden, inputs, biased),
        up(random, dtype, hidden, inputs, biased),
        down(random, dtype, outputs, hidden, biased),
        weights{gate.Load(context, storage), up.Load(context, storage),
                down.Load(context, storage)} {}

  void Run(Context& context, const sluice_matrix& x, const sluice_matrix& out) const {
    context.Ffn(f, gated ? &weights[0] : nullptr, weights[1], weights[2], x, out, gating);
  }

  Values Run(Context& context, const Values& x) const {
    Values out(SLUICE_F32, x.rows(), down.matrix.rows());
    Run(context, x, out);
    return out;
  }

  Row operator()(const Row& x) const {
    const Function exact = [&](double v) { return Exact(f, v); };
    return ExactFfn(own_results ? own_results : exact, gated ? &gate : nullptr, up, down, x,
                    gating);
  }

  Layer gate, up, down;
  Weights weights[3];
  sluice_activation f = SLUICE_GELU;
  bool gated = true;
  GateOptions gating;
  Function own_results;  // the reference for a fast activation
};

SLUICE_SUITE_OF(Ffn, LayerFixture);

TEST_P(Ffn, HoldsItsBoundWithEveryActivation) {
  Block block(context, random, SLUICE_F32, SLUICE_PACK, 70, 301, 45);
  const Values x = Values::Gaussian(random, SLUICE_F32, Many(19), 70);
  const Values few = Crop(x, 0, 2, 0, 70);
  for (const NamedActivation& activation : kActivations) {
    block.f = activation.f;
    block.own_results = nullptr;
    if (block.f == SLUICE_FAST_GELU || block.f == SLUICE_FAST_GELU_CDF) {
      block.own_results = [&](double v) { return Activate(block.f, static_cast<float>(v)); };
    }
    for (const auto& [gated, gating] :
         {std::pair{false, GateOptions{}}, {true, {}}, {true, {1.5f, 1}}}) {
      block.gated = gated;
      block.gating = gating;
      EXPECT_TRUE(Accurate(block.Run(context, x), x, std::cref(block))) << activation.name;
      EXPECT_TRUE(Accurate(block.Run(context, few), few, std::cref(block))) << activation.name;
    }
  }
}

TEST_P(Ffn, HoldsItsBoundAtAnyDimensions) {
  for (const auto& [rows, inputs, hidden, outputs] : {std::tuple{1, 576, 1536, 576},
                                                      {5, 1, 17, 30},
                                                      {7, 300, 3, 40},
                                                      {40, 257, 513, 65},
                                                      {550, 20, 70, 33},
                                                      {3, 0, 20, 20},
                                                      {14, 20, 0, 20},
                                                      {0, 20, 20, 20},
                                                      {3, 20, 20, 0}}) {
    for (const sluice_dtype dtype : kFloatDtypes) {
      for (const sluice_storage storage : Storages()) {
        const Block block(context, random, dtype, storage, inputs, hidden, outputs, rows != 40);
        const Values x = Values::Gaussian(random, dtype, rows, inputs, 1, 1);
        EXPECT_TRUE(Accurate(block.Run(context, x), x, std::cref(block)));
      }
    }
  }
}

TEST_P(Ffn, MixesDtypesStoragesAndUnderAutoBackends) {
  const Layer gate(random, SLUICE_BF16, 333, 90, true);
  const Layer up(random, SLUICE_F16, 333, 90);
  const Layer down(random, SLUICE_F32, 50, 333, true);
  const auto exact = [&](const Row& x) {
    return ExactFfn([](double v) { return Exact(SLUICE_SILU, v); }, &gate, up, down, x);
  };
  for (const std::string& name : Backends()) {
    if (IsGpu(name) && IsGpu(backend()) && name != backend()) continue;  // a context has one GPU
    Context automatic("auto", 5);
    Context other(name);
    const Weights gates = gate.Load(other);
    const Weights ups = up.Load(context, Storages().back());
    const Weights downs = down.Load(other, SLUICE_PACK, SLUICE_PRECISION_FAST);
    for (const int64_t rows : {1, 9, 30}) {
      const Values x = Values::Gaussian(random, SLUICE_F32, rows, 90);
      const Values out(SLUICE_F32, rows, 50);
      automatic.Ffn(SLUICE_SILU, &gates, ups, downs, x, out);
      EXPECT_TRUE(Accurate(out, x, exact)) << name;
    }
  }
}

TEST_P(Ffn, GivesATokenTheSameBitsInAnyBatch) {
  SLUICE_CPU_ONLY();
  for (const sluice_dtype dtype : kFloatDtypes) {
    const Block block(context, random, dtype, SLUICE_PACK, 290, 600, 100);
    const Values x = Values::Gaussian(random, SLUICE_F32, 300, 290);
    const Values all = block.Run(context, x);
    for (const auto& [first, rows] :
         {std::pair{5, 1}, {0, 37}, {299, 1}, {3, 2}, {140, 6}, {140, 7}, {140, 12}, {140, 13}}) {
      EXPECT_TRUE(SameBits(block.Run(context, Crop(x, first, rows, 0, 290)),
                           Crop(all, first, rows, 0, 100)));
    }
  }
}

TEST_P(Ffn, GivesTheSameBitsOnAnyNumberOfThreads) {
  for (const sluice_storage storage : Storages()) {
    const Block block(context, random, SLUICE_BF16, storage, 290, 600, 70);
    for (const int64_t rows : {1, 5, 14, 271}) {
      const Values x = Values::Gaussian(random, SLUICE_F32, rows, 290);
      Context alone(backend(), 1);
      const Values expected = block.Run(alone, x);
      for (const int32_t threads : {2, 3, 16}) {
        Context team(backend(), threads);
        EXPECT_TRUE(SameBits(block.Run(team, x), expected)) << threads << " threads";
      }
    }
  }
}

TEST_P(Ffn, KeepsANanInItsRowAndCarriesItToTheOutput) {
  for (const sluice_storage storage : Storages()) {
    Block block(context, random, SLUICE_F16, storage, 37, 50, 21);
    block.gated = false;
    for (const auto& [f, name] : kActivations) {
      block.f = f;
      for (const int64_t rows : {3, Many(20)}) {
        Values x = Values::Gaussian(random, SLUICE_F32, rows, 37);
        Values expected = block.Run(context, x);
        x.Set(1, 36, NAN);
        Paste(Values(SLUICE_F32, 1, 21), expected, 1, 0);
        EXPECT_TRUE(SameBits(block.Run(context, x), expected)) << name;
      }
    }
  }
}

// Rows of very different sizes, most of them outside f16's range, in every mix of weights.
TEST_P(Ffn, LosesNoRangeAtEitherPrecision) {
  const Function relu = [](double v) { return Exact(SLUICE_RELU, v); };
  for (int mix = 0; mix < 27; ++mix) {
    const Layer gate(random, kFloatDtypes[mix % 3], 128, 64);
    const Layer up(random, kFloatDtypes[mix / 3 % 3], 128, 64);
    const Layer down(random, kFloatDtypes[mix / 9], 64, 128);
    for (const sluice_precision precision : {SLUICE_PRECISION_FULL, SLUICE_PRECISION_FAST}) {
      const auto load = [&](const Layer& layer) {
        return layer.Load(context, SLUICE_PACK, precision);
      };
      const Weights gates = load(gate);
      const int64_t rows = mix % 13 == 0 && precision == SLUICE_PRECISION_FAST ? 6 : Many(18);
      Values x(SLUICE_F32, rows, 64);
      for (int i = 0; i < rows * 64; ++i) {
        x.Set(i / 64, i % 64, std::ldexp(random.Gaussian(), i / 64 % 6 * 20 - 50));
      }
      const Values out(SLUICE_F32, rows, 64);
      context.Ffn(SLUICE_RELU, &gates, load(up), load(down), x, out);
      const bool rounds = precision == SLUICE_PRECISION_FAST && mix != 0;
      EXPECT_TRUE(Accurate(
          out, x, [&](const Row& row) { return ExactFfn(relu, &gate, up, down, row); },
          rounds ? FastBound(SLUICE_BF16) : kLayerBound))
          << "mix " << mix << ", precision " << precision;
    }
  }
}

TEST_P(Ffn, KeepsTheLargestF32FiniteAtFastPrecision) {
  for (const sluice_dtype dtype : kFloatDtypes) {
    Values identity(dtype, 2, 2);
    for (int i = 0; i < 4; ++i) identity.Set(i / 2, i % 2, i % 3 == 0);
    const Weights one(context, identity, nullptr, SLUICE_PACK, SLUICE_PRECISION_FAST);
    for (const int64_t rows : {3, Many(20)}) {
      Values x(SLUICE_F32, rows, 2);
      for (int i = 0; i < 2 * rows; ++i) x.Set(i / 2, i % 2, FLT_MAX);
      const Values out(SLUICE_F32, rows, 2);
      context.Ffn(SLUICE_RELU, nullptr, one, one, x, out);
      EXPECT_TRUE(Accurate(
          out, x, [](const Row& row) { return row; }, FastBound(dtype)));
    }
  }
}

TEST_P(Ffn, LetsXAndOutOverlapInAnyWay) {
  constexpr int64_t kInputs = 40;
  constexpr int64_t kOutputs = 56;
  const Block block(context, random, SLUICE_F32, SLUICE_PACK, kInputs, 64, kOutputs);
  for (const int64_t rows : {1, 9, 600}) {
    const Values x = Values::Gaussian(random, SLUICE_F32, rows, kInputs);
    const Values expected = block.Run(context, x);
    for (const auto& [row, col] : {std::pair{2, 3}, {3, 3}, {0, 0}, {2, 10}, {4, 0}}) {
      Values buffer(SLUICE_F32, rows + 4, 70);
      Paste(x, buffer, 2, 3);
      block.Run(context, buffer.Slice(2, rows, 3, kInputs), buffer.Slice(row, rows, col, kOutputs));
      EXPECT_TRUE(SameBits(Crop(buffer, row, rows, col, kOutputs), expected));
    }
    // One start, and rows of different lengths.
    const Values dense(SLUICE_F32, rows, kOutputs);
    const sluice_matrix inside = View(dense.floats(), rows, kInputs);
    std::memcpy(inside.data, x.floats(), rows * kInputs * sizeof(float));
    block.Run(context, inside, dense);
    EXPECT_TRUE(SameBits(dense, expected));
  }
}

}  // namespace
}  // namespace sluice::test
