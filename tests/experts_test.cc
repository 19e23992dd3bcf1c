// sluice_experts.

#include <cmath>
#include <cstring>
#include <utility>
#include <vector>

#include "tests/layer_fixture.h"
#include "tests/mixture.h"

namespace sluice::test {
namespace {

class ExpertsFixture : public LayerFixture {
 protected:
  void SetUp() override { SLUICE_CPU_ONLY(); }

  ExpertSet Assorted(int64_t inputs = 64, int64_t outputs = 40) {
    ExpertSet experts(inputs, outputs);
    experts.AddAssorted(context, random);
    return experts;
  }

  Values Tokens(int64_t rows, int64_t cols = 64) {
    return Values::Gaussian(random, SLUICE_F32, rows, cols);
  }

  testing::AssertionResult HoldsBound(const ExpertSet& experts, const Choices& choices,
                                      const Values& x, double bound) {
    int64_t token = 0;
    return Accurate(
        experts.Run(context, choices, x), x,
        [&](const Row& row) { return experts.InFloat64(choices, token++, row); }, bound);
  }
};

SLUICE_SUITE_OF(Experts, ExpertsFixture);

TEST_P(Experts, HoldTheirBoundInEveryFormatLarge) {
  std::vector<sluice_dtype> dtypes(std::begin(kFloatDtypes), std::end(kFloatDtypes));
  for (const BlockFormat& format : kBlockFormats) dtypes.push_back(format.dtype);
  const Choices choices{2, {0, 1, 1, -1}, {0.75f, 0.25f, -2, 5}};
  const Values x = Tokens(2, 256);
  for (const sluice_dtype dtype : dtypes) {
    const Layer wide(random, dtype, 256, 256, true), down(random, dtype, 48, 256, true);
    const Function silu = [](double v) { return Exact(SLUICE_SILU, v); };
    // Both experts have the same weights, one packed and one borrowed. Each token's sum is then a
    // multiple of one FFN.
    Row exact[2];
    for (const int64_t token : {0, 1}) {
      exact[token] = ExactFfn(silu, &wide, wide, down, RowOf(x, token));
    }
    for (double& value : exact[1]) value *= -2;
    for (const sluice_precision precision : {SLUICE_PRECISION_FULL, SLUICE_PRECISION_FAST}) {
      const Weights wides[] = {wide.Load(context, SLUICE_PACK, precision),
                               wide.Load(context, SLUICE_BORROW, precision)};
      const Weights downs[] = {down.Load(context, SLUICE_PACK, precision),
                               down.Load(context, SLUICE_BORROW, precision)};
      const Values out(SLUICE_F32, 2, 48);
      context.Experts(
          SLUICE_SILU,
          {Expert(&wides[0], wides[0], downs[0]), Expert(&wides[1], wides[1], downs[1])},
          choices.From(), x, out);
      const double fast = FindBlockFormat(dtype) != nullptr ? kInt8LayerBound : FastBound(dtype);
      int64_t token = 0;
      EXPECT_TRUE(Accurate(
          out, x, [&](const Row& /*row*/) { return exact[token++]; },
          precision == SLUICE_PRECISION_FAST ? fast : kLayerBound))
          << Name(dtype);
    }
  }
}

TEST_P(Experts, HoldTheirBoundWithAClampedGate) {
  ExpertSet experts(70, 45);
  for (const int64_t hidden : {50, 101, 33}) experts.Add(context, random, hidden, {}, {}, {});
  experts.f = SLUICE_QUICK_GELU;
  experts.gating = {0.7f, 1};
  EXPECT_TRUE(HoldsBound(experts, {2, {2, 0, 1, 2, 0, 1}, {}}, Tokens(3, 70), kLayerBound));
}

// The other side runs one token at a time, so this also shows that the batch changes no bit.
TEST_P(Experts, GiveTheBitsOfAnFfnForEachSlotSummedInOrder) {
  const ExpertSet experts = Assorted(288, 75);
  const Values x = Values::Gaussian(random, SLUICE_F16, 40, 288, 1, 3);
  const Choices choices = Choices::Any(random, 40, 4, 5);
  const Values expected = experts.SlotBySlot(context, choices, x);
  for (const int32_t threads : {1, 2, 7}) {
    Context team(backend(), threads);
    EXPECT_TRUE(SameBits(experts.Run(team, choices, x), expected)) << threads << " threads";
  }
  for (const sluice_dtype dtype : kFloatDtypes) {
    const Values one(dtype, 1, 75);
    context.Experts(experts.f, experts.table, choices.From(39), x.Slice(39, 1, 0, 288), one);
    EXPECT_TRUE(SameBits(one, Crop(expected, 39, 1, 0, 75).As(dtype)));
  }
}

// One expert gets more rows than a task holds, and the others one or none.
TEST_P(Experts, TakeAnyImbalance) {
  const ExpertSet experts = Assorted(32, 20);
  const Values x = Tokens(150, 32);
  for (const int32_t favourite : {0, 1}) {
    Choices choices{2, std::vector<int32_t>(300, favourite), {}};
    choices.experts[17] = 2;
    choices.experts[299] = 4;
    EXPECT_TRUE(
        SameBits(experts.Run(context, choices, x), experts.SlotBySlot(context, choices, x)));
  }
}

// With this many slots a token, a row block is only 8 tokens. And with few inputs, a band is 64 of
// the outputs.
TEST_P(Experts, CrossRowBlocksAndBandsWhereverOutIs) {
  constexpr int64_t kTokens = 20, kPerToken = 1000, kOutputs = 150;
  const ExpertSet experts = Assorted(32, kOutputs);
  Choices choices = Choices::Any(random, kTokens, kPerToken, 5);
  for (int32_t& expert : choices.experts) expert = random.Below(200) == 0 ? expert : -1;
  const Values x = Tokens(kTokens, 32);
  const Values expected = experts.SlotBySlot(context, choices, x);
  for (const int64_t shift : {0, 1, 9}) {
    Values buffer(SLUICE_F32, kTokens + shift, kOutputs, 2);
    Paste(x, buffer, 0, 0);
    context.Experts(experts.f, experts.table, choices.From(), buffer.Slice(0, kTokens, 0, 32),
                    buffer.Slice(shift, kTokens, 0, kOutputs));
    EXPECT_TRUE(SameBits(Crop(buffer, shift, kTokens, 0, kOutputs), expected)) << shift;
    EXPECT_TRUE(buffer.PaddingUntouched());
  }
}

TEST_P(Experts, CombineWideOutputsInPieces) {
  ExpertSet experts(600, 590);
  for (int i = 0; i < 2; ++i) experts.Add(context, random, 5, {}, {}, {});
  const Values x = Tokens(35, 600);
  const Choices choices = Choices::Any(random, 35, 2, 2);
  EXPECT_TRUE(SameBits(experts.Run(context, choices, x), experts.SlotBySlot(context, choices, x)));
}

TEST_P(Experts, GiveZeroForARouterWhoseWeightsAreAllZero) {
  const ExpertSet experts = Assorted();
  Values x = Tokens(2);
  x.Set(1, 3, INFINITY);
  Values zeros(SLUICE_F32, 2, 40);
  std::memset(zeros.Row(0), 0, 2 * zeros.RowBytes());
  EXPECT_TRUE(SameBits(experts.Run(context, {2, {0, 1, 2, 1}, {0, 0, 0, -0.0f}}, x), zeros));
  EXPECT_TRUE(SameBits(experts.Run(context, {2, {-1, -1, -1, -1}, {NAN, 1, 1, 1}}, x), zeros));
  EXPECT_TRUE(SameBits(experts.Run(context, {0, {}, {}}, x), zeros));
  EXPECT_TRUE(SameBits(ExpertSet(64, 40).Run(context, {1, {-1, -1}, {}}, x), zeros));
}

TEST_P(Experts, MayBeNamedTwice) {
  const ExpertSet experts = Assorted();
  const Values x = Tokens(1);
  EXPECT_TRUE(SameBits(experts.Run(context, {2, {1, 1}, {0.5f, 0.5f}}, x),
                       experts.SlotBySlot(context, {1, {1}, {}}, x)));
}

TEST_P(Experts, KeepANanInItsRowAndTinyRowsPrecise) {
  ExpertSet experts(64, 40);
  const ExpertSet::Form q8{SLUICE_Q8_0, SLUICE_PACK, SLUICE_PRECISION_FAST};
  for (const ExpertSet::Form form : {ExpertSet::Form{}, q8}) {
    experts.Add(context, random, 32, form, form, form);
  }
  Values x = Tokens(3);
  x.Set(0, 5, NAN);
  for (int64_t col = 0; col < 64; ++col) x.Set(1, col, x.Get(1, col) * 1e-38f);
  const Choices choices{4, {0, 1, 0, 1, 1, 0, 1, 0, 0, 0, 1, 1}, {}};
  const Values out = experts.Run(context, choices, x);
  EXPECT_TRUE(SameBits(out, experts.SlotBySlot(context, choices, x)));
  for (int64_t col = 0; col < 40; ++col) {
    EXPECT_TRUE(std::isnan(out.Get(0, col)) && std::isfinite(out.Get(1, col) + out.Get(2, col)));
  }
}

TEST_P(Experts, MayHaveNoInputsOrNoHiddenValues) {
  for (const int64_t inputs : {0, 9}) {
    ExpertSet experts(inputs, 70);
    for (const int64_t hidden : {0, 8}) experts.Add(context, random, hidden, {}, {}, {});
    const Values x = Tokens(2, inputs);
    const Choices choices{2, {0, 1, 0, -1}, {}};
    EXPECT_TRUE(
        SameBits(experts.Run(context, choices, x), experts.SlotBySlot(context, choices, x)));
  }
}

TEST_P(Experts, ThatAreNotNamedAreNotRead) {
  const ExpertSet experts = Assorted();
  const Values x = Tokens(6), out(SLUICE_F32, 6, 40);
  Choices choices = Choices::Any(random, 6, 3, 5);
  const Values expected = experts.Run(context, choices, x);
  // These indices are a multiple of 1,024 apart, to meet in any small table of them.
  std::vector<sluice_expert> sparse(5 * 1024);
  for (size_t i = 0; i < 5; ++i) sparse[i * 1024] = experts.table[i];
  for (int32_t& expert : choices.experts) expert = expert < 0 ? -1 : expert * 1024;
  // The other entries are null, or past the end.
  context.Experts(experts.f, sparse.data(), INT32_MAX, choices.From(), x, out);
  EXPECT_TRUE(SameBits(out, expected));
}

TEST_P(Experts, AreRefusedWithoutWriting) {
  ExpertSet experts = Assorted();
  const Weights narrow(context, Tokens(96, 32)), short_down(context, Tokens(39, 96));
  const sluice_expert good = experts.table[0];
  experts.table.insert(experts.table.end(), {{nullptr, narrow.get(), good.down},
                                             {narrow.get(), good.up, good.down},
                                             {good.gate, good.up, short_down.get()},
                                             {good.gate, good.up, experts.table[1].down},
                                             {good.gate, nullptr, good.down}});
  const Values tokens = Tokens(2), out(SLUICE_F32, 2, 40);
  sluice_matrix x = tokens;
  const sluice_matrix result = out;
  int32_t chosen[] = {0, 1, 2, 3};
  const auto call = [&](const sluice_routing& routing, int32_t count = 10,
                        const sluice_gate_options* options = nullptr) {
    return sluice_experts(context.get(), SLUICE_SILU, options, experts.table.data(), count,
                          &routing, &x, &result);
  };
  const sluice_routing routing{2, chosen, nullptr};
  for (const auto& [last, words] :
       {std::pair{10, "names expert 10 in slot 1 of token 1, but count is 10"},
        {-2, "names expert -2"},
        {5, "expert 5: x has 64 columns, but up expects 32 inputs"},
        {6, "expert 6: gate has shape 96 x 32, but up has shape 96 x 64"},
        {7, "expert 7: out has 40 columns, but down gives 39 outputs"},
        {8, "expert 8: up gives 96 outputs, but down expects 45 inputs"},
        {9, "expert 9: up is NULL"}}) {
    chosen[3] = last;
    EXPECT_TRUE(Refused(call(routing), words));
  }
  chosen[3] = 4;
  const sluice_gate_options clamped{sizeof(clamped), 7, 1};
  EXPECT_TRUE(Refused(call(routing, 10, &clamped), "expert 4: options sets limit"));
  EXPECT_TRUE(Refused(call(routing, -1), "count is -1"));
  EXPECT_TRUE(Refused(call({-1, chosen, nullptr}), "per_token -1"));
  EXPECT_TRUE(Refused(call({8193, chosen, nullptr}), "per_token 8193; expected 0 to 8192"));
  EXPECT_TRUE(Refused(call({2, nullptr, nullptr}), "routing's experts is NULL"));
  EXPECT_TRUE(Refused(call({2, chosen, out.floats() + 79}), "out overlaps routing's weights"));
  EXPECT_TRUE(Refused(call({2, reinterpret_cast<const int32_t*>(out.Row(1)), nullptr}),
                      "out overlaps routing's experts"));
  EXPECT_TRUE(
      Refused(call({2, chosen, reinterpret_cast<const float*>(tokens.Row(0) + 2)}), "misaligned"));
  EXPECT_TRUE(Refused(
      sluice_experts(context.get(), SLUICE_SILU, nullptr, nullptr, 5, &routing, &x, &result),
      "experts is NULL"));
  EXPECT_TRUE(
      Refused(sluice_experts(context.get(), SLUICE_SILU, nullptr, &good, 1, nullptr, &x, &result),
              "routing is NULL"));
  x.rows = 1;
  EXPECT_TRUE(Refused(call(routing), "x has 1 rows, but out has 2"));
  EXPECT_TRUE(out.Untouched());
}

SLUICE_SUITE(ExpertsOnCuda);

TEST_P(ExpertsOnCuda, AreUnsupported) {
  const Values values = Values::Gaussian(random, SLUICE_F32, 8, 8), out(SLUICE_F32, 1, 8);
  const Weights weights(context, values);
  const sluice_expert expert = Expert(nullptr, weights, weights);
  const int32_t chosen = 0;
  const sluice_routing routing{1, &chosen, nullptr};
  sluice_matrix x = values.Slice(0, 1, 0, 8), result = out;
  const auto call = [&](const Context& on) {
    return sluice_experts(on.get(), SLUICE_RELU, nullptr, &expert, 1, &routing, &x, &result);
  };
  if (IsGpu(backend())) {
    EXPECT_TRUE(Refused(call(context), "has no experts", SLUICE_UNSUPPORTED));
    EXPECT_TRUE(Refused(call(Context("auto")), "expert 0: up is on cuda", SLUICE_UNSUPPORTED));
  }
  x.memory = result.memory = SLUICE_CUDA;
  EXPECT_TRUE(Refused(call(Context("auto")), "x is in CUDA memory", SLUICE_UNSUPPORTED));
  EXPECT_TRUE(out.Untouched());
}

}  // namespace
}  // namespace sluice::test
