// How a graph is compiled into regions of Sluice's and stretches of ggml's, and when that is
// redone.

#include <atomic>
#include <cstring>
#include <vector>

#include "tests/ggml/graph.h"

namespace sluice::test {
namespace {

ggml_tensor* Product(Graph& g, ggml_tensor* x, ggml_type type = GGML_TYPE_F32) {
  return ggml_mul_mat(g, g.Weight(type, x->ne[0], x->ne[0]), x);
}

// As Gemma's logits have, for 32 outputs. A step that one thread runs is no phase.
TEST(GgmlPrograms, SharesALargeSoftCapAmongTheThreads) {
  const auto build = [](Graph& g) {
    ggml_tensor* logits = g.Leaf(GGML_TYPE_F32, 8192, 32);
    return ggml_scale(g, ggml_tanh(g, ggml_scale(g, logits, 0.4f)), 2.5f);
  };
  Graph stock(Place::kStock), graph(Place::kCpuBuffer);
  const Row expected = stock.Run(build(stock));
  EXPECT_LT(Distance(graph.Run(build(graph)), expected), 1e-6);
  EXPECT_EQ(phases_of_regions, std::vector<int64_t>{3});
}

TEST(GgmlPrograms, RunsANodeOfGgmlsOnAllItsThreads) {
  std::atomic<int> calls{0};
  const ggml_custom1_op_t count = [](ggml_tensor*, const ggml_tensor*, int, int, void* total) {
    ++*static_cast<std::atomic<int>*>(total);
  };
  Graph g(Place::kMappedFile);
  g.threads = 5;
  ggml_tensor* x = Product(g, g.Input(64, 2));
  g.Run(Product(g, ggml_map_custom1_inplace(g, x, count, GGML_N_TASKS_MAX, &calls)));
  EXPECT_EQ(calls, 5);
  EXPECT_EQ(phases_of_regions.size(), 2u);
}

TEST(GgmlPrograms, LeavesTheSmallStepsBetweenGgmlsProductsToGgml) {
  Graph g(Place::kMappedFile);
  ggml_tensor* x = g.Input(256, 1);
  for (int layer = 0; layer < 4; ++layer) {
    x = ggml_add(g, x, Product(g, ggml_rms_norm(g, x, 1e-5f), GGML_TYPE_TQ2_0));
  }
  g.Run(x);
  EXPECT_EQ(g.left, 1 + 4 * 3);
  EXPECT_EQ(recordings_made, 0);
}

TEST(GgmlPrograms, WarnsOfAFormatThatSluiceLacksIfItIsMuchOfTheModel) {
  for (const int lacking : {2, 8}) {
    InNewProcess([&] {
      Graph g(Place::kMappedFile);
      ggml_tensor* x = g.Input(256, 1);
      for (int i = 0; i < 14; ++i) x = Product(g, x, i < lacking ? GGML_TYPE_TQ2_0 : GGML_TYPE_F32);
      const std::string said = MessagesOf([&] { g.Run(x); });
      EXPECT_EQ(said.find("tq2_0 weights stay on ggml") != std::string::npos, lacking == 8) << said;
    });
  }
}

TEST(GgmlPrograms, CompilesAGraphOnceAndAgainIfAParameterChanges) {
  Graph g(Place::kMappedFile);
  ggml_tensor* result = ggml_scale(g, Product(g, g.Input(64, 1)), 1);
  g.afterwards = [&](ggml_backend_sched_t scheduler, ggml_cgraph* graph) {
    const auto first_value = [&] { return *static_cast<const float*>(result->data); };
    const float before = first_value(), factor = 4;
    EXPECT_EQ(ggml_backend_sched_graph_compute(scheduler, graph), GGML_STATUS_SUCCESS);
    EXPECT_EQ(recordings_made, 1);
    std::memcpy(result->op_params, &factor, sizeof(factor));
    EXPECT_EQ(ggml_backend_sched_graph_compute(scheduler, graph), GGML_STATUS_SUCCESS);
    EXPECT_EQ(first_value(), factor * before);
    EXPECT_EQ(recordings_made, 2);
  };
  g.Run(result);
}

// Both gathers come first, so both delta rules start from the state as it was.
TEST(GgmlPrograms, StoresNoStateBeforeAnotherDeltaRuleHasReadIt) {
  const auto build = [](Graph& g) {
    constexpr int64_t kSize = 8, kState = kSize * kSize;
    ggml_tensor* cache = g.Leaf(GGML_TYPE_F32, kState, 2);
    const auto gather = [&] { return ggml_get_rows(g, cache, g.Indices({0}, 1)); };
    const auto delta = [&](ggml_tensor* state) {
      const auto leaf = [&](int64_t size) { return g.Leaf(GGML_TYPE_F32, size); };
      ggml_tensor *q = leaf(kSize), *k = leaf(kSize), *v = leaf(kSize), *gate = leaf(1);
      return ggml_gated_delta_net(g, q, k, v, gate, leaf(1),
                                  ggml_reshape_2d(g, state, kSize, kSize), 1);
    };
    ggml_tensor *early = gather(), *first = delta(gather()), *second = delta(early);
    ggml_tensor* result = ggml_cont(g, ggml_view_1d(g, early, 0, 0));  // only sets the order
    for (ggml_tensor* each : {first, second}) {
      result = ggml_concat(g, result, ggml_view_1d(g, each, kSize, 0), 0);
    }
    ggml_tensor* state = ggml_view_1d(g, first, kState, kSize * sizeof(float));
    return ggml_concat(g, result, ggml_cpy(g, state, ggml_view_1d(g, cache, kState, 0)), 0);
  };
  Graph stock(Place::kStock), graph(Place::kCpuBuffer);
  const Row expected = stock.Run(build(stock));
  EXPECT_LT(Distance(graph.Run(build(graph)), expected), 1e-5);
  EXPECT_EQ(graph.left, 0);
}

TEST(GgmlPrograms, FailsWithAMessageOnARowThatDoesNotExist) {
  Graph g(Place::kMappedFile);
  g.expected_status = GGML_STATUS_FAILED;
  ggml_tensor* rows = ggml_get_rows(g, g.Weight(GGML_TYPE_Q8_0, 64, 9), g.Indices({0, 9}, 2));
  EXPECT_NE(MessagesOf([&] { g.Run(rows); }).find("row"), std::string::npos);
}

void ExpectStocks(const std::function<ggml_tensor*(Graph&)>& build) {
  Graph stock(Place::kStock), graph(Place::kCpuBuffer);
  const Row expected = stock.Run(build(stock));
  EXPECT_LT(Distance(graph.Run(build(graph)), expected), 1e-6);
}

TEST(GgmlSteps, WriteWhatANodeChangesInPlace) {
  ExpectStocks([](Graph& g) {
    ggml_tensor* x = g.Input(64, 3);
    ggml_tensor* normed = ggml_rms_norm_inplace(g, x, 1e-5f);
    return ggml_add(g, g.Expand(ggml_mul(g, normed, g.Leaf(GGML_TYPE_F32, 64))), x);
  });
  ExpectStocks([](Graph& g) {
    const std::vector<float> ones(32, 1);
    ggml_tensor *x = g.Input(64, 2, 3), *positions = g.Indices({1, 5, 9}, 3);
    ggml_tensor* factors = g.Leaf(GGML_TYPE_F32, 32, 1, 1, 1, ones.data());
    const auto rope = [&] {
      return ggml_rope_ext(g, x, positions, factors, 64, 0, 0, 1e4f, 1, 0, 1, 0, 0);
    };
    ggml_tensor* before = g.Expand(rope());
    g.Expand(ggml_scale_inplace(g, factors, 4));
    return ggml_add(g, before, rope());
  });
}

TEST(GgmlSteps, RepeatARowWhoseStrideIsZero) {
  const auto repeated = [](Graph& g, ggml_type type) {
    return ggml_view_2d(g, g.Leaf(type, 64, 4), 64, 4, 0, 0);
  };
  ExpectStocks([&](Graph& g) { return ggml_rms_norm(g, repeated(g, GGML_TYPE_F32), 0); });
  ExpectStocks(
      [&](Graph& g) { return ggml_rope(g, repeated(g, GGML_TYPE_F32), g.Indices({7}, 1), 64, 0); });
  ExpectStocks(
      [&](Graph& g) { return ggml_get_rows(g, repeated(g, GGML_TYPE_F16), g.Indices({3}, 1)); });
}

}  // namespace
}  // namespace sluice::test
