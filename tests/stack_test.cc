// Stacks: experts, and a product for each head.

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tests/attention_problem.h"
#include "tests/layer_fixture.h"
#include "tests/mixture.h"
#include "tests/stacks.h"

namespace sluice::test {
namespace {

class StackFixture : public LayerFixture {
 protected:
  void SetUp() override { SLUICE_CPU_ONLY(); }

  HeadValues Tokens(int64_t tokens, int64_t heads, int64_t size, bool head_major = false) {
    return {Values::Gaussian(random, SLUICE_F32, tokens * heads, size, 1, 1), tokens, heads,
            head_major};
  }

  Values Run(const Stack& stack, const HeadValues& x, int64_t outputs) {
    HeadValues out{Values(SLUICE_F32, x.values.rows(), outputs, 2), x.tokens, x.heads,
                   x.head_major};
    context.Linear(stack, x, out);
    EXPECT_TRUE(out.values.PaddingUntouched());
    return std::move(out.values);
  }

  // Calls test(dtype, transposed, storage) for one dtype of each family of kernels.
  template <class Test>
  static void ForEachKind(const Test& test) {
    for (const auto& [dtype, transposed] : {std::pair{SLUICE_F32, false},
                                            {SLUICE_BF16, false},
                                            {SLUICE_F16, true},
                                            {SLUICE_MXFP4, false},
                                            {SLUICE_Q4_K, false}}) {
      for (const sluice_storage storage : Storages()) {
        SCOPED_TRACE(std::string(Name(dtype)) + ", storage " + std::to_string(storage));
        test(dtype, transposed, storage);
      }
    }
  }
};

SLUICE_SUITE_OF(Stacks, StackFixture);

TEST_P(Stacks, GiveEachHeadTheBitsOfALinearLayer) {
  ForEachKind([&](sluice_dtype dtype, bool transposed, sluice_storage storage) {
    const LayerStack source(random, dtype, 3, 70, 256, true, {transposed}, 1);
    const Stack stack = source.Load(context, storage, SLUICE_PRECISION_FAST);
    std::vector<Weights> weights;
    for (const Layer& layer : source.layers)
      weights.push_back(layer.Load(context, storage, SLUICE_PRECISION_FAST));
    for (const auto& [tokens, group] : {std::pair{1, 1}, {4, 2}, {35, 1}}) {
      const HeadValues x = Tokens(tokens, int64_t{3} * group, 256, tokens == 4);
      const Values expected(SLUICE_F32, x.values.rows(), 70);
      for (int64_t i = 0; i < x.values.rows(); ++i) {
        const int64_t head = i % x.heads, row = x.RowOf(i / x.heads, head);
        context.Linear(weights[head / group], x.values.Slice(row, 1, 0, 256),
                       expected.Slice(row, 1, 0, 70));
      }
      EXPECT_TRUE(SameBits(Run(stack, x, 70), expected)) << tokens << " tokens";
    }
  });
}

// With this many heads, a row block is a few tokens.
TEST_P(Stacks, CrossRowBlocks) {
  const LayerStack source(random, SLUICE_F32, 2, 3, 5, true);
  const Stack stack = source.Load(context);
  const HeadValues x = Tokens(19, 2000, 5);
  const Values out = Run(stack, x, 3);
  for (int64_t row = 0; row < out.rows(); row += 97) {
    const Row exact = source.layers[row % 2000 / 1000](RowOf(x.values, row));
    for (int64_t col = 0; col < 3; ++col) ASSERT_NEAR(out.Get(row, col), exact[col], 1e-5) << row;
  }
}

TEST_P(Stacks, GiveExpertsTheBitsOfSeparateWeights) {
  ForEachKind([&](sluice_dtype dtype, bool transposed, sluice_storage storage) {
    constexpr sluice_precision kFast = SLUICE_PRECISION_FAST;
    const LayerStack both(random, dtype, 3, 64, 256, true, {transposed, true});
    const LayerStack up(random, dtype, 3, 32, 256, false, {transposed}, 2);
    const LayerStack down(random, SLUICE_Q8_0, 3, 45, 32, true);
    const Stack pairs = both.Load(context, storage, kFast), ups = up.Load(context, storage, kFast),
                downs = down.Load(context, storage, kFast);
    const auto load = [&](Layer layer) {
      Weights weights = layer.Load(context, storage, kFast);
      return LoadedLayer{std::move(layer), std::move(weights)};
    };
    std::vector<Weights> apart;
    ExpertSet interleaved(256, 45);
    for (int i = 0; i < 3; ++i) {
      apart.push_back(up.layers[i].Load(context, storage, kFast));
      apart.push_back(down.layers[i].Load(context, storage, kFast));
      interleaved.Add(
          load(both.layers[i].EveryOther(0)), load(both.layers[i].EveryOther(1)),
          {Layer(random, SLUICE_F32, 0, 0), down.layers[i].Load(context, storage, kFast)}, true);
    }
    for (const int64_t tokens : {1, 20}) {
      const Values x = Values::Gaussian(random, SLUICE_F32, tokens, 256);
      const Choices choices = Choices::Any(random, tokens, 4, 3);
      const Values out(SLUICE_F32, tokens, 45), expected(SLUICE_F32, tokens, 45);
      context.Experts(SLUICE_SILU, &pairs, pairs, downs, choices.From(), x, out);
      EXPECT_TRUE(SameBits(out, interleaved.Run(context, choices, x)));

      for (const bool gated : {false, true}) {
        std::vector<sluice_expert> table;
        for (size_t i = 0; i < 6; i += 2)
          table.push_back(Expert(gated ? &apart[i] : nullptr, apart[i], apart[i + 1]));
        context.Experts(SLUICE_GELU, gated ? &ups : nullptr, ups, downs, choices.From(), x, out);
        context.Experts(SLUICE_GELU, table, choices.From(), x, expected);
        EXPECT_TRUE(SameBits(out, expected));
      }
    }
  });
}

TEST_P(Stacks, ReadBackBitForBit) {
  ForEachKind([&](sluice_dtype dtype, bool transposed, sluice_storage storage) {
    const LayerStack source(random, dtype, 3, 37, 256, false, {transposed}, 3);
    const Stack stack = source.Load(context, storage);
    for (int32_t i = 0; i < 3; ++i) {
      const Values& original = source.layers[i].stored();
      const Values copy(dtype, original.rows(), original.cols(), 1);
      stack.Read(i, copy);
      EXPECT_TRUE(SameBytes(copy, original) && copy.PaddingUntouched());
    }
  });
}

TEST_P(Stacks, OutliveTheirSourceAndTheirContextIfPacked) {
  std::optional<LayerStack> source(std::in_place, random, SLUICE_Q4_0, 2, 40, 64, true);
  const HeadValues x = Tokens(3, 2, 64);
  const Values expected = Run(source->Load(context, SLUICE_BORROW), x, 40);
  std::optional<Context> maker(std::in_place, backend());
  const Stack stack = source->Load(*maker);
  source.reset();
  maker.reset();
  EXPECT_TRUE(SameBits(Run(stack, x, 40), expected));
}

TEST_P(Stacks, MayBeEmpty) {
  const LayerStack biases(random, SLUICE_Q8_0, 2, 5, 0, true);
  for (const sluice_storage storage : Storages()) {
    EXPECT_TRUE(SameBits(Run(biases.Load(context, storage), Tokens(1, 2, 0), 5), biases.biases));
    const Values first(SLUICE_F16, 5, 3);
    EXPECT_EQ(Run({context, first, 0, 0, nullptr, storage}, Tokens(4, 0, 3), 5).rows(), 0);
  }
}

TEST_P(Stacks, AreNotMadeOfBadInput) {
  const LayerStack source(random, SLUICE_F32, 2, 4, 6, true);
  const sluice_matrix first = source.First();
  const auto create = [&](int32_t count, int64_t matrix_bytes,
                          const sluice_matrix* biases = nullptr) {
    const sluice_stack_options options{sizeof(options), biases, SLUICE_BORROW, 0, 0, 0};
    sluice_stack* stack = nullptr;
    const sluice_status status =
        sluice_stack_create(context.get(), &first, count, matrix_bytes, &options, &stack);
    EXPECT_EQ(stack, nullptr);
    return status;
  };
  EXPECT_TRUE(Refused(create(-1, 0), "count"));
  EXPECT_TRUE(Refused(create(2, -4), "matrix_bytes"));
  EXPECT_TRUE(Refused(create(2, 98), "matrix_bytes is 98, which is misaligned"));
  EXPECT_TRUE(Refused(create(INT32_MAX, int64_t{1} << 40), "overflows"));
  const sluice_matrix few = source.biases.Slice(0, 1, 0, 4);
  EXPECT_TRUE(Refused(create(2, 0, &few), "biases is 1 x 4 in f32, but 2 matrices of 4 outputs"));
  sluice_stack* stack = nullptr;
  EXPECT_TRUE(
      Refused(sluice_stack_create(context.get(), nullptr, 1, 0, nullptr, &stack), "first is NULL"));
  sluice_stack_destroy(nullptr);
}

TEST_P(Stacks, RefuseBadCallsWithoutWriting) {
  const LayerStack source(random, SLUICE_F32, 2, 4, 4, true), more(random, SLUICE_F32, 3, 4, 4);
  const Stack stack = source.Load(context, SLUICE_BORROW), three = more.Load(context);
  const Values x = Values::Gaussian(random, SLUICE_F32, 6, 4), out(SLUICE_F32, 6, 4);
  const auto linear = [&](const sluice_heads& from, const sluice_heads& to) {
    return sluice_stack_linear(context.get(), stack.get(), &from, &to);
  };
  const auto view = [](const Values& values, int64_t tokens, int64_t heads, int64_t size = 4) {
    return HeadsView(values.floats(), tokens, heads, size);
  };
  EXPECT_TRUE(Refused(linear(view(x, 2, 3), view(out, 2, 3)),
                      "x has 3 heads; expected a multiple of stack's 2"));
  EXPECT_TRUE(
      Refused(linear(view(x, 2, 2), view(out, 3, 2)), "x has 2 tokens and 2 heads, but out has 3"));
  EXPECT_TRUE(Refused(linear(view(x, 2, 2, 3), view(out, 2, 2)), "x has size 3"));
  EXPECT_TRUE(Refused(linear(view(out, 2, 2), view(out, 2, 2)), "out overlaps x"));
  EXPECT_TRUE(Refused(linear(view(x, 1, 2), HeadsView(source.matrices.floats() + 24, 1, 2, 4)),
                      "that stack borrows"));
  EXPECT_TRUE(Refused(linear(view(x, 1, 2), view(source.biases, 1, 2)), "that stack borrows"));

  int32_t chosen = 1;
  const sluice_routing routing{1, &chosen, nullptr};
  const sluice_matrix in = x.Slice(0, 1, 0, 4), result = out.Slice(0, 1, 0, 4),
                      square = out.Slice(0, 4, 0, 4);
  const auto experts = [&](const sluice_stack* down) {
    return sluice_stack_experts(context.get(), SLUICE_RELU, nullptr, nullptr, stack.get(), down,
                                &routing, &in, &result);
  };
  EXPECT_TRUE(Refused(experts(nullptr), "down is NULL"));
  EXPECT_TRUE(Refused(experts(three.get()), "down has 3 matrices, but up has 2"));
  chosen = 2;
  EXPECT_TRUE(Refused(experts(stack.get()), "names expert 2"));
  EXPECT_TRUE(Refused(sluice_stack_read(stack.get(), 2, &square), "index is 2, but stack has 2"));
  EXPECT_TRUE(Refused(sluice_stack_read(stack.get(), 0, &result), "out has shape 1 x 4"));
  EXPECT_TRUE(out.Untouched());
}

TEST_P(Stacks, ExpertsWithNoUpAreLinearLayers) {
  const LayerStack source(random, SLUICE_Q8_0, 5, 70, 64, true);
  const Stack stack = source.Load(context, SLUICE_BORROW);
  for (const int64_t tokens : {1, 40}) {
    const Choices choices = Choices::Any(random, tokens, 3, 5);
    const Values x = Values::Gaussian(random, SLUICE_F32, tokens, 64), out(SLUICE_F32, tokens, 70);
    context.Linear(stack, choices.From(), x, out);
    for (int64_t token = 0; token < tokens; ++token) {
      const Row exact =
          choices.Mix(token, 70, [&](int32_t i) { return source.layers[i](RowOf(x, token)); });
      EXPECT_TRUE(RowOf(out, token) == exact || Distance(RowOf(out, token), exact) < 1e-5);
    }
  }
}

}  // namespace
}  // namespace sluice::test
