// Tiny inputs must not slow a kernel down, nor change its results.
//
// Intel's cores take over a hundred cycles to multiply or divide when an operand is subnormal or
// the result underflows. Every x86 CPU records both events in MXCSR, so these tests read its flags
// and time nothing. `sluice_bench --benchmark_filter=^tiny/` has the timings.

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include <cfenv>
#include <cfloat>
#include <cmath>
#include <functional>
#include <vector>

#include "tests/layer_fixture.h"
#include "tests/support/scalar.h"

namespace sluice::test {
namespace {

constexpr unsigned kSubnormalOperand = 1 << 1;
constexpr unsigned kUnderflow = 1 << 4;

// Which of those two flags `call` raises on this thread.
unsigned SlowEvents([[maybe_unused]] const std::function<void()>& call) {
#ifdef __x86_64__
  _mm_setcsr(_mm_getcsr() & ~(kSubnormalOperand | kUnderflow));
  call();
  return _mm_getcsr() & (kSubnormalOperand | kUnderflow);
#else
  return 0;
#endif
}

// Gaussian values, of which about one in `every` is multiplied by `scale`.
Values WithTinyValues(Random& random, sluice_dtype dtype, int64_t rows, int64_t cols, float scale,
                      unsigned every) {
  Values values = Values::Gaussian(random, dtype, rows, cols);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t col = 0; col < cols; ++col) {
      if (random.Bits() % every == 0) values.Set(row, col, scale * random.Gaussian());
    }
  }
  return values;
}

// Activations, gates and softmax look for tiny values only in a sample of a row, which includes its
// first element. Once they have found one, they miss none that follow closely.
Values LedByATinyValue(Values values) {
  for (int64_t row = 0; row < values.rows(); ++row) values.Set(row, 0, 1e-39f);
  return values;
}

constexpr float kTinyScales[] = {1e-44f, 1e-40f, 2e-38f, 1e-30f, 1e-33f, 1e-20f, 1e-19f, 1e-17f};

class AssistFixture : public LayerFixture {
 protected:
  void SetUp() override {
    SLUICE_CPU_ONLY();
    volatile float tiny = 1e-40f;
    if (SlowEvents([&] { tiny = tiny * 0.3f; }) != (kSubnormalOperand | kUnderflow)) {
      GTEST_SKIP() << "this CPU, or its emulator, does not have x86's flags";
    }
  }

  Context alone{backend(), 1};
};

SLUICE_SUITE_OF(NoAssist, AssistFixture);
SLUICE_SUITE_OF(TinyInputs, LayerFixture);

// If a call hid its flags, every test of this suite would pass. Subnormal weights do raise them.
TEST_P(NoAssist, WouldBeSeenThroughACall) {
  const Weights weights(alone, OneRow({1e-40f}));
  const Values x = OneRow({0.3f});
  EXPECT_EQ(SlowEvents([&] { alone.Linear(weights, x, x); }), kSubnormalOperand | kUnderflow);
}

TEST_P(NoAssist, InActivationsOfTinyInputs) {
  for (const sluice_dtype dtype : {SLUICE_F32, SLUICE_BF16}) {
    for (const float scale : kTinyScales) {
      for (const unsigned every : {1, 100}) {
        const Values x = LedByATinyValue(WithTinyValues(random, dtype, 1, 2048, scale, every));
        const Values out(dtype, 1, x.cols());
        for (const NamedActivation& named : kActivations) {
          // These two pass a subnormal only through min and max, which set the flag at no cost.
          const bool compares = named.f == SLUICE_TANH || named.f == SLUICE_RELU;
          const unsigned events = SlowEvents([&] { alone.Activate(named.f, x, out); });
          ASSERT_EQ(compares ? events & kUnderflow : events, 0u)
              << named.name << " of " << scale << " in " << Name(dtype);
        }
      }
    }
  }
}

TEST_P(NoAssist, OnceALaterSampleHasMetATinyValue) {
  Values x = Values::Gaussian(random, SLUICE_F32, 1, 4096);
  constexpr int64_t kSampled = 31 * 32;  // on every target
  x.Set(0, kSampled, 1e-20f);
  for (int64_t i = kSampled + 1; i < x.cols(); i += 50) x.Set(0, i, 1e-40f);
  EXPECT_EQ(SlowEvents([&] { alone.Activate(SLUICE_GELU, x, x); }), 0u);
}

TEST_P(NoAssist, InTheTailsOfActivations) {
  Values x(SLUICE_F32, 1, 10'000);
  for (int64_t i = 0; i < x.cols(); ++i) x.Set(0, i, -0.005f - 0.01f * static_cast<float>(i));
  const Values out(SLUICE_F32, 1, x.cols());
  for (const NamedActivation& named : kActivations) {
    // Without FMA, this one rounds a subnormal product for |x| from 43.5 to 43.9.
    if (named.f == SLUICE_TANH_PRIME && !HasFma(backend())) continue;
    EXPECT_EQ(SlowEvents([&] { alone.Activate(named.f, x, out); }), 0u) << named.name;
  }
}

TEST_P(NoAssist, InGatesOfTinyInputs) {
  for (const sluice_dtype dtype : {SLUICE_F32, SLUICE_BF16}) {
    const Values usual = Values::Gaussian(random, dtype, 1, 512);
    const Values out(dtype, 1, usual.cols());
    for (const float scale : {1e-40f, 1e-21f}) {
      const Values tiny = LedByATinyValue(WithTinyValues(random, dtype, 1, usual.cols(), scale, 2));
      for (const NamedActivation& named : kActivations) {
        const auto gates = [&](GateOptions gating) {
          alone.Gate(named.f, tiny, usual, out, gating);
          alone.Gate(named.f, usual, tiny, out, gating);
          alone.Gate(named.f, tiny, tiny, out, gating);
        };
        ASSERT_EQ(SlowEvents([&] { gates({}); }), 0u) << named.name << " of " << scale;
        // The clamps compare subnormals.
        ASSERT_EQ(SlowEvents([&] { gates({7, 0}); }) & kUnderflow, 0u) << named.name;
      }
    }
  }
}

TEST_P(NoAssist, InSoftmaxOfTinyOrFarApartLogits) {
  for (const sluice_dtype dtype : {SLUICE_F32, SLUICE_BF16}) {
    const Values out(dtype, 3, 1001);
    for (const float scale : {1e-40f, 1e-37f, 1e-20f, 30.0f}) {
      for (const unsigned every : {1, 100}) {
        const Values x = LedByATinyValue(WithTinyValues(random, dtype, 3, 1001, scale, every));
        for (const SoftmaxOptions options : {SoftmaxOptions{}, {0.125f, 50}}) {
          EXPECT_EQ(SlowEvents([&] { alone.Softmax(x, out, options); }), 0u)
              << scale << " in " << Name(dtype) << ", cap " << options.softcap;
        }
      }
    }
  }
}

TEST_P(NoAssist, InLayersOnZeroOrSubnormalInputs) {
  for (const sluice_dtype dtype : {SLUICE_F32, SLUICE_F16, SLUICE_BF16, SLUICE_Q8_0, SLUICE_Q4_K}) {
    const Layer up(random, dtype, 256, 512), down(random, dtype, 40, 256, true);
    for (const sluice_storage storage : Storages()) {
      for (const sluice_precision precision : {SLUICE_PRECISION_FULL, SLUICE_PRECISION_FAST}) {
#ifdef SLUICE_TEST_NEWER_DOTS
        // The real bf16 dot product takes subnormals as zero, but its emulation multiplies them.
        if (backend() == "sse2" && dtype == SLUICE_BF16 && precision == SLUICE_PRECISION_FAST)
          continue;
#endif
        const Weights ups = up.Load(alone, storage, precision);
        const Weights downs = down.Load(alone, storage, precision);
        for (const auto& [scale, every] : {std::pair{0.0f, 1}, {1e-40f, 1}, {1e-40f, 100}}) {
          for (const int64_t rows : {1, 21}) {
            SCOPED_TRACE(testing::Message()
                         << Name(dtype) << ", storage " << storage << ", precision " << precision
                         << ", " << rows << " rows, " << scale << " in 1 of " << every);
            const Values x = WithTinyValues(random, SLUICE_F32, rows, 512, scale, every);
            const Values hidden(SLUICE_F32, rows, 256), out(SLUICE_F32, rows, 40);
            ASSERT_EQ(SlowEvents([&] { alone.Linear(ups, x, hidden); }), 0u);
            ASSERT_EQ(SlowEvents([&] { alone.Ffn(SLUICE_GELU, nullptr, ups, downs, x, out); }), 0u);
            ASSERT_EQ(SlowEvents([&] { alone.Ffn(SLUICE_SILU, &ups, ups, downs, x, out); }), 0u);
          }
        }
      }
    }
  }
}

// Random signs and mantissas, with the exponents below 2^-52 and a few zeros.
Values TinyBinades(Random& random, int64_t count) {
  Values x(SLUICE_F32, 1, count);
  for (int64_t i = 0; i < count; ++i) {
    const auto bits = static_cast<uint32_t>(random.Bits());
    const auto exponent = static_cast<uint32_t>(random.Bits() % (i % 2 == 0 ? 75 : 3));
    const uint32_t mantissa = (bits & 0x7FFFFF) >> (i % 5 == 0 ? random.Bits() % 24 : 0);
    x.SetBits(0, i, (bits & 0x80000000) | exponent << 23 | mantissa);
  }
  return x;
}

TEST_P(TinyInputs, GiveTheBitsOfTheFormulas) {
  const Values x = TinyBinades(random, 20'000);
  for (const auto& [f, name] : kActivations) {
    const bool exact = f == SLUICE_TANH || f == SLUICE_RELU || f == SLUICE_RELU2;
    if (!HasFma(backend()) && !exact) continue;
    Values expected(SLUICE_F32, 1, x.cols());
    for (int64_t i = 0; i < x.cols(); ++i) expected.Set(0, i, ScalarFormula(f, x.Get(0, i)));
    EXPECT_TRUE(SameBits(Activate(f, x), expected)) << name;
  }
}

// A tiny value that the kernel's sample misses goes through the formula itself.
TEST_P(TinyInputs, GiveTheSameBitsWhateverTheirNeighboursInEveryMode) {
  SLUICE_CPU_ONLY();
  constexpr int64_t kRows = 200;
  for (const sluice_dtype dtype : {SLUICE_F32, SLUICE_BF16}) {
    const Values noticed = TinyBinades(random, kRows * 32).As(dtype);
    Values missed = Values::Gaussian(random, dtype, kRows, 64, 1, 1);
    for (int64_t row = 0; row < kRows; ++row)
      Paste(Crop(noticed, 0, 1, row * 32, 32), missed, row, 32);
    for (const int rounding : {FE_TONEAREST, FE_UPWARD}) {
      for (const auto& [f, name] : kActivations) {
        std::fesetround(rounding);
        const Values expected = Activate(f, noticed), actual = Activate(f, missed);
        std::fesetround(FE_TONEAREST);
        for (int64_t row = 0; row < kRows; ++row) {
          ASSERT_TRUE(SameBits(Crop(actual, row, 1, 32, 32), Crop(expected, 0, 1, row * 32, 32)))
              << name;
        }
      }
    }
  }
}

TEST_P(TinyInputs, AreMultipliedExactlyByAGate) {
  const Values tiny = TinyBinades(random, 10'000);
  Values any(SLUICE_F32, 1, tiny.cols()), out(SLUICE_F32, 1, tiny.cols());
  for (int64_t i = 0; i < any.cols(); ++i) {
    i % 3 == 0 ? any.Set(0, i, random.Gaussian())
               : any.SetBits(0, i, static_cast<uint32_t>(random.Bits()));
  }
  for (const auto& [f, name] : kActivations) {
    for (const bool tiny_gate : {true, false}) {
      const Values& gate = tiny_gate ? tiny : any;
      const Values& up = tiny_gate ? any : tiny;
      Values expected = Activate(f, gate);
      for (int64_t i = 0; i < up.cols(); ++i) expected.Set(0, i, expected.Get(0, i) * up.Get(0, i));
      context.Gate(f, gate, up, out);
      EXPECT_TRUE(SameBits(out, expected)) << name;
    }
  }
}

TEST_P(TinyInputs, CountInSoftmaxUnderAHugeScale) {
  const Values x = OneRow({0x1p-127f, 0});
  context.Softmax(x, x, {0x1p127f});
  EXPECT_NEAR(x.Get(0, 0), 0.7310586, 1e-5);
}

TEST_P(TinyInputs, PassThroughAnIdentityLayerUnrounded) {
  constexpr int64_t kSize = 300;
  Values identity(SLUICE_F32, kSize, kSize);
  for (int64_t i = 0; i < kSize * kSize; ++i)
    identity.Set(i / kSize, i % kSize, i % (kSize + 1) == 0);
  Values x = WithTinyValues(random, SLUICE_F32, 23, kSize, 1e-40f, 3);
  x.Set(5, 7, FLT_MAX);
  for (const sluice_storage storage : Storages()) {
    const Values out(SLUICE_F32, x.rows(), kSize);
    context.Linear(Weights(context, identity, nullptr, storage), x, out);
    EXPECT_TRUE(SameBits(out, x));
  }
}

// The CPU scales up a row that has subnormals, and such weights or biases then overflow.
TEST_P(TinyInputs, CauseNoOverflowBesideHugeWeightsOrBiases) {
  Values x = WithTinyValues(random, SLUICE_F32, 3, 768, 1e-40f, 2);
  Paste(Values::Gaussian(random, SLUICE_F32, 3, 32, 1e-39f), x, 0, 64);  // a whole int8 block
  for (const sluice_dtype dtype : {SLUICE_F32, SLUICE_BF16, SLUICE_Q4_K}) {
    Layer layer(random, dtype, 70, 768, true);
    if (dtype == SLUICE_Q4_K) {
      for (float& bias : layer.bias) bias *= 1e20f;
    } else {
      layer.matrix = Values::Gaussian(random, dtype, 70, 768, 1e30f);
    }
    for (const sluice_storage storage : Storages()) {
      const Values out(SLUICE_F32, 3, 70);
      context.Linear(layer.Load(context, storage), x, out);
      EXPECT_TRUE(Accurate(out, x, std::cref(layer))) << Name(dtype);
      context.Linear(layer.Load(context, storage, SLUICE_PRECISION_FAST), x, out);
      EXPECT_TRUE(Accurate(out, x, std::cref(layer), FastBound(dtype))) << Name(dtype);
    }
  }
}

TEST_P(TinyInputs, DoNotAffectTheOtherRowsOfABatch) {
  SLUICE_CPU_ONLY();
  for (const sluice_dtype dtype : {SLUICE_F16, SLUICE_Q4_0}) {
    const Layer up(random, dtype, 96, 288), down(random, dtype, 70, 96);
    const Weights ups = up.Load(context, SLUICE_PACK, SLUICE_PRECISION_FAST);
    const Weights downs = down.Load(context, SLUICE_PACK, SLUICE_PRECISION_FAST);
    const auto run = [&](const Values& x) {
      Values out(SLUICE_F32, x.rows(), 70);
      context.Ffn(SLUICE_GELU, nullptr, ups, downs, x, out);
      return out;
    };
    Values x = Values::Gaussian(random, SLUICE_F32, 270, 288);  // two row blocks
    for (int64_t row = 0; row < x.rows(); row += 7) {
      Paste(Values::Gaussian(random, SLUICE_F32, 1, 288, 1e-38f), x, row, 0);
    }
    const Values all = run(x);
    for (int64_t row = 0; row < x.rows(); row += 3) {
      ASSERT_TRUE(SameBits(run(Crop(x, row, 1, 0, 288)), Crop(all, row, 1, 0, 70))) << row;
    }
  }
}

}  // namespace
}  // namespace sluice::test
