// Which nodes run as one call: groups of products, each form of FFN, and blocks of experts.
// The weights are f32, where the bound can tell a wrong bias or activation.

#include <functional>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

#include "tests/ggml/graph.h"

namespace sluice::test {
namespace {

constexpr int64_t kWidth = 64;

using Build = std::function<ggml_tensor*(Graph&)>;

// Compares with stock, on mapped weights and on those in ggml's own buffer.
void Check(const Build& build, const std::function<void(const Graph&)>& expect,
           double bound = kLayerBound) {
  Graph stock(Place::kStock);
  const Row expected = stock.Run(build(stock));
  for (const Place place : {Place::kMappedFile, Place::kCpuBuffer}) {
    Graph graph(place);
    EXPECT_LT(Distance(graph.Run(build(graph)), expected), bound);
    expect(graph);
  }
}

ggml_tensor* Product(Graph& g, ggml_tensor* x, int64_t outputs, ggml_type type = GGML_TYPE_F32) {
  return ggml_mul_mat(g, g.Weight(type, x->ne[0], outputs), x);
}

void ExpectGroups(const std::vector<int>& sizes, const Build& build, double bound = kLayerBound) {
  Check(
      build, [&](const Graph& graph) { EXPECT_EQ(graph.groups, sizes); }, bound);
}

// Between the products, ggml-alloc has temporaries to put where the later results will go.
TEST(GgmlGroups, RunsQKAndVAsOneCallAcrossTheNodesBetweenThem) {
  for (const int64_t tokens : {1, 37}) {
    for (const ggml_type type : {GGML_TYPE_F32, GGML_TYPE_Q8_0}) {
      const auto build = [&](Graph& g) {
        ggml_tensor* x = g.Input(kWidth, tokens);
        ggml_tensor* all = nullptr;
        for (const int64_t outputs : {96, 32, 40}) {
          ggml_tensor* y = Product(g, x, outputs, outputs == 40 ? GGML_TYPE_F32 : type);
          y = ggml_add(g, y, g.Weight(GGML_TYPE_F32, outputs, 1));
          y = ggml_concat(g, ggml_rms_norm(g, y, 1e-5f), y, 0);
          all = g.Expand(all != nullptr ? ggml_concat(g, all, y, 0) : y);
        }
        return all;
      };
      ExpectGroups({3}, build, type == GGML_TYPE_F32 ? kLayerBound : kInt8LayerBound / 2);
    }
  }
}

TEST(GgmlGroups, DoesNotMoveAProductPastAWriteToItsInput) {
  ExpectGroups({}, [](Graph& g) {
    ggml_tensor* x = g.Input(kWidth, 3);
    ggml_tensor* before = g.Expand(Product(g, x, 8));
    g.Expand(ggml_scale_inplace(g, ggml_view_1d(g, x, kWidth, 0), 3));
    return ggml_concat(g, before, Product(g, x, 8), 0);
  });
}

TEST(GgmlGroups, SplitsMoreProductsThanOneCallTakes) {
  ExpectGroups({64, 2}, [](Graph& g) {
    ggml_tensor* x = g.Input(kWidth, 2);
    std::vector<ggml_tensor*> products(66);
    for (ggml_tensor*& product : products) product = g.Expand(Product(g, x, 4));
    return std::accumulate(products.begin() + 1, products.end(), products[0],
                           [&](ggml_tensor* a, ggml_tensor* b) { return ggml_add(g, a, b); });
  });
}

// As a router and a shared expert have one input.
TEST(GgmlGroups, LeavesGateAndUpToTheirFfn) {
  for (const bool adjacent : {false, true}) {
    const auto build = [&](Graph& g) {
      ggml_tensor* x = g.Input(kWidth, 3);
      ggml_tensor* other = Product(g, x, kWidth);
      other = g.Expand(adjacent ? other : ggml_sigmoid(g, other));
      ggml_tensor* gate = Product(g, x, 96);
      return ggml_add(g, other, Product(g, ggml_swiglu_split(g, gate, Product(g, x, 96)), kWidth));
    };
    Check(build, [](const Graph& graph) {
      EXPECT_EQ(graph.fused, 1);
      EXPECT_TRUE(graph.groups.empty());
    });
  }
}

enum class Form { kSeparate, kMergedViews, kMergedGlu, kMergedSwapped, kUngated };
constexpr Form kForms[] = {Form::kSeparate, Form::kMergedViews, Form::kMergedGlu,
                           Form::kMergedSwapped, Form::kUngated};

// An FFN, or with `choices` a block of experts, in the order in which llama.cpp builds its nodes.
struct Block {
  ggml_tensor* Project(Graph& g, ggml_tensor* x, int64_t outputs, ggml_tensor* ids) const {
    const int64_t matrices = ids != nullptr ? experts : 1;
    ggml_tensor* weight = g.Weight(GGML_TYPE_F32, x->ne[0], outputs, matrices);
    ggml_tensor* y =
        ids != nullptr ? ggml_mul_mat_id(g, weight, x, ids) : ggml_mul_mat(g, weight, x);
    inner->push_back(y);
    if (!biased) return y;
    ggml_tensor* bias = g.Weight(GGML_TYPE_F32, outputs, matrices);
    return inner->emplace_back(ids != nullptr ? ggml_add_id(g, y, bias, ids)
                                              : ggml_add(g, y, bias));
  }

  ggml_tensor* Hidden(Graph& g, ggml_tensor* x, ggml_tensor* ids) const {
    if (form == Form::kUngated) return activate(g, Project(g, x, hidden, ids));
    if (form == Form::kSeparate) {
      ggml_tensor* up = Project(g, x, hidden, ids);
      return gate(g, Project(g, x, hidden, ids), up);
    }
    ggml_tensor* both = Project(g, x, 2 * hidden, ids);
    if (form != Form::kMergedViews) {
      return ggml_glu(g, both, GGML_GLU_OP_SWIGLU, form == Form::kMergedSwapped);
    }
    const auto half = [&](int64_t first) {
      return inner->emplace_back(ggml_view_3d(g, both, hidden, both->ne[1], both->ne[2],
                                              both->nb[1], both->nb[2], first * sizeof(float)));
    };
    return gate(g, half(0), half(hidden));
  }

  ggml_tensor* operator()(Graph& g) const {
    inner->clear();
    ggml_tensor* x = g.Expand(g.Input(kWidth, tokens));
    if (choices.empty()) {
      return Project(g, inner->emplace_back(Hidden(g, x, nullptr)), kWidth, nullptr);
    }
    // As from a top-k, the choices are the start of longer rows.
    std::vector<int32_t> ranked;
    for (int64_t i = 0; i < tokens * slots; ++i) {
      ranked.push_back(choices[i % choices.size()]);
      if (i % slots == slots - 1) ranked.push_back(1000);
    }
    ggml_tensor* all = g.Indices(ranked, slots + 1);
    ggml_tensor* ids = ggml_view_2d(g, all, slots, tokens, all->nb[1], 0);
    ggml_tensor* weights = g.Expand(ggml_scale(g, g.Input(1, slots, tokens), router_scale));
    x = ggml_reshape_3d(g, x, kWidth, 1, tokens);
    if (weigh_first) x = ggml_mul(g, ggml_repeat_4d(g, x, kWidth, slots, tokens, 1), weights);
    ggml_tensor* rows = Project(g, inner->emplace_back(Hidden(g, x, ids)), kWidth, ids);
    if (!weigh_first) rows = inner->emplace_back(ggml_mul(g, rows, weights));
    std::vector<ggml_tensor*> views;
    for (int64_t slot = 0; slot < slots; ++slot) {
      const int64_t row = sum_repeats_a_slot ? 0 : slot;
      if (slot < slots - unsummed_slots) {
        views.push_back(
            g.Expand(ggml_view_2d(g, rows, kWidth, tokens, rows->nb[2], row * rows->nb[1])));
      }
    }
    ggml_tensor* sum = views[0];
    for (size_t i = 1; i < views.size(); ++i) sum = ggml_add(g, inner->emplace_back(sum), views[i]);
    return views.size() == 1 ? ggml_cont(g, sum) : sum;
  }

  Form form = Form::kSeparate;
  bool biased = false;
  int64_t tokens = 5;
  int64_t hidden = 96;
  std::function<ggml_tensor*(ggml_context*, ggml_tensor*, ggml_tensor*)> gate = ggml_swiglu_split;
  std::function<ggml_tensor*(ggml_context*, ggml_tensor*)> activate = ggml_silu;

  std::vector<int32_t> choices;  // repeated to fill every slot
  int64_t experts = 7;
  int64_t slots = 3;
  float router_scale = 1;
  bool weigh_first = false;  // as Llama 4 does
  int64_t unsummed_slots = 0;
  bool sum_repeats_a_slot = false;

  // The nodes of the last graph that was built, between its input and its result.
  std::shared_ptr<std::vector<ggml_tensor*>> inner = std::make_shared<std::vector<ggml_tensor*>>();
};

Block Experts() {
  Block block;
  block.choices = {6, 0, 3, 3, 5, 0, 6};
  return block;
}

// Expects one call, and that ggml computed no node of the block.
void ExpectFused(const Block& block, double bound = kLayerBound) {
  const auto expect = [&](const Graph& graph) {
    EXPECT_EQ(graph.fused, block.choices.empty());
    EXPECT_EQ(graph.blocks.size(), !block.choices.empty());
    for (const bool summed : graph.blocks) EXPECT_TRUE(summed);
    for (const ggml_tensor* node : *block.inner) EXPECT_EQ(computed_by_ggml.count(node), 0u);
  };
  Check(block, expect, bound);
}

void ExpectFusedButForTheSum(const Build& build) {
  Check(build, [](const Graph& graph) {
    ASSERT_EQ(graph.blocks.size(), 1u);
    EXPECT_FALSE(graph.blocks[0]);
  });
}

TEST(GgmlFusion, FusesEachFormWithAndWithoutBiases) {
  for (Block block : {Block(), Experts()}) {
    for (const Form form : kForms) {
      for (const int variant : {0, 1, 2, 3}) {
        SCOPED_TRACE(testing::Message() << static_cast<int>(form) << ", " << variant);
        block.form = form;
        block.biased = variant % 2 == 1;
        block.tokens = variant < 2 ? 1 : 41;
        ExpectFused(block);
      }
    }
  }
}

TEST(GgmlFusion, FusesEachActivationOfAnUngatedFfn) {
  constexpr double kF16TableBound = 1e-3;  // ggml's GELUs come from a table
  Block block;
  block.form = Form::kUngated;
  for (const auto activate : {ggml_relu, ggml_gelu_erf, ggml_gelu, ggml_gelu_quick}) {
    block.activate = activate;
    const bool from_table = activate == ggml_gelu || activate == ggml_gelu_quick;
    ExpectFused(block, from_table ? kF16TableBound : kLayerBound);
  }
  block.activate = [](ggml_context* g, ggml_tensor* x) { return ggml_sqr(g, ggml_relu(g, x)); };
  ExpectFused(block);
  block.activate = [](ggml_context* g, ggml_tensor* x) { return ggml_sqr(g, ggml_silu(g, x)); };
  Check(block, [](const Graph& graph) { EXPECT_EQ(graph.fused, 0); });
}

// The limit is low enough to clamp about half of the values.
TEST(GgmlFusion, FusesClampedGates) {
  for (Block block : {Block(), Experts()}) {
    block.biased = true;
    block.gate = [](auto g, auto gate, auto up) {
      return ggml_swiglu_oai(g, gate, up, 1.702f, 0.5f);
    };
    ExpectFused(block);
    block.gate = [](auto g, auto gate, auto up) { return ggml_swiglu_clamp(g, gate, up, 0.5f); };
    ExpectFused(block);
  }
}

TEST(GgmlFusion, RunsTheProductsRoundAGateThatItDoesNotHave) {
  for (Block block : {Block(), Experts()}) {
    block.biased = true;
    block.gate = [](auto g, auto gate, auto up) { return ggml_swiglu_oai(g, gate, up, 1, 0.5f); };
    Check(block, [&](const Graph& graph) {
      EXPECT_EQ(graph.fused, 0);
      EXPECT_EQ(graph.left, 1);
      EXPECT_EQ(graph.groups, std::vector<int>(block.choices.empty() ? 1 : 0, 2));
    });
  }
}

TEST(GgmlFusion, FusesHalvesThatAreNoMultipleOf32) {
  for (Block block : {Block(), Experts()}) {
    block.form = Form::kMergedGlu;
    block.hidden = 40;
    ExpectFused(block);
  }
}

TEST(GgmlFusion, WritesEveryNodeThatSomethingElseReads) {
  for (Block block : {Block(), Experts()}) {
    for (const Form form : {Form::kSeparate, Form::kMergedViews}) {
      block.form = form;
      block.biased = true;
      Graph probe(Place::kStock);
      block(probe);
      for (size_t i = 0, nodes = block.inner->size(); i < nodes; ++i) {
        SCOPED_TRACE(i);
        const auto build = [&](Graph& g) {
          ggml_tensor* result = g.Expand(block(g));
          ggml_tensor* read = ggml_cont(g, block.inner->at(i));
          return ggml_concat(g, ggml_view_1d(g, result, ggml_nelements(result), 0),
                             ggml_view_1d(g, read, ggml_nelements(read), 0), 0);
        };
        Check(build, [](const Graph& /*graph*/) {});
      }
    }
  }
}

TEST(GgmlFusion, ShowsAnEvalCallbackEachNodeAndItsFirstOperand) {
  struct Observer {
    ggml_tensor* wanted;
    Row seen;
  };
  Block block = Experts();
  block.biased = true;
  const auto observe = [&](Place place, size_t index) {
    Graph g(place);
    ggml_tensor* result = block(g);
    Observer observer{block.inner->at(index), {}};
    g.callback_data = &observer;
    g.callback = [](ggml_tensor* node, bool ask, void* data) {
      Observer& self = *static_cast<Observer*>(data);
      if (ask) return node == self.wanted;
      const bool product = node->op == GGML_OP_MUL_MAT_ID;
      for (const ggml_tensor* t : {node, node->src[product ? 1 : 0]}) {
        const auto* values = static_cast<const float*>(t->data);
        self.seen.insert(self.seen.end(), values, values + t->ne[0]);
      }
      return true;
    };
    g.Run(result);
    return observer.seen;
  };
  observe(Place::kStock, 0);
  for (size_t i = 0, nodes = block.inner->size(); i < nodes; ++i) {
    const Row expected = observe(Place::kStock, i);
    ASSERT_FALSE(expected.empty());
    EXPECT_LT(Distance(observe(Place::kMappedFile, i), expected), kLayerBound) << i;
  }
}

TEST(GgmlExperts, SumsAnyNumberOfSlots) {
  Block block = Experts();
  for (const int64_t slots : {1, 2, 8}) {
    block.slots = slots;
    ExpectFused(block);
  }
}

TEST(GgmlExperts, SkipsSlotsAndTakesAnExpertNamedTwice) {
  Block block = Experts();
  block.biased = true;
  block.choices = {1, 1, -1, -1, -1, -1, 2};
  ExpectFused(block);
  block.unsummed_slots = 1;
  ExpectFusedButForTheSum(block);
}

TEST(GgmlExperts, GivesZerosIfNoExpertIsChosenOrAllWeightsAreZero) {
  Block skipped = Experts(), unweighted = Experts();
  skipped.choices = {-1};
  unweighted.router_scale = 0;
  for (const Block& block : {skipped, unweighted}) {
    Graph graph(Place::kMappedFile);
    EXPECT_EQ(graph.Run(block(graph)), Row(block.tokens * kWidth, 0));
    EXPECT_EQ(computed_by_ggml.count(block.inner->back()), 0u);
  }
}

TEST(GgmlExperts, RunsAnyOtherSumAsStepsOfItsOwn) {
  Block weighted_first = Experts(), partial = Experts(), repeated = Experts();
  weighted_first.weigh_first = true;
  partial.unsummed_slots = 1;
  repeated.sum_repeats_a_slot = true;
  for (const Block& block : {weighted_first, partial, repeated}) ExpectFusedButForTheSum(block);
}

// 36,000 matrices, as in Qwen3-235B. Linux would not give each two mappings.
TEST(GgmlExperts, MayBeAsManyAsInTheLargestModels) {
  Block block = Experts();
  block.experts = 12'000;
  block.hidden = 1;
  block.choices = {11'999, 4};
  ExpectFused(block);
}

TEST(GgmlExperts, FailsWithAMessageOnAnExpertThatDoesNotExist) {
  for (const int32_t expert : {7, -2}) {
    Block block = Experts();
    block.choices = {0, expert};
    Graph graph(Place::kMappedFile);
    graph.expected_status = GGML_STATUS_FAILED;
    EXPECT_NE(
        MessagesOf([&] { graph.Run(block(graph)); }).find("names expert " + std::to_string(expert)),
        std::string::npos);
  }
}

}  // namespace
}  // namespace sluice::test
