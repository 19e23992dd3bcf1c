// Graphs built through ggml's own API give the same results with Sluice as on ggml's CPU backend.

#include "tests/ggml/graph.h"

#include <functional>
#include <iterator>
#include <utility>

namespace sluice::test {
namespace {

void ExpectAgreement(int taken, int fused, const std::function<ggml_tensor*(Graph&)>& build) {
  Graph stock(Place::kStock);
  const Row expected = stock.Run(build(stock));
  for (const Place place : {Place::kCpuBuffer, Place::kMappedFile}) {
    Graph graph(place);
    // Both round their inputs, each in its own way.
    EXPECT_LT(Distance(graph.Run(build(graph)), expected), kInt8LayerBound / 2);
    EXPECT_EQ(graph.taken, taken);
    EXPECT_EQ(graph.fused, fused);
  }
}

class EachType : public testing::TestWithParam<ggml_type> {};
INSTANTIATE_TEST_SUITE_P(
    Ggml, EachType,
    testing::Values(GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16, GGML_TYPE_Q8_0, GGML_TYPE_Q4_0,
                    GGML_TYPE_Q5_0, GGML_TYPE_Q4_K, GGML_TYPE_Q5_K, GGML_TYPE_Q6_K, GGML_TYPE_Q4_1,
                    GGML_TYPE_Q5_1, GGML_TYPE_Q2_K, GGML_TYPE_Q3_K, GGML_TYPE_IQ2_XXS,
                    GGML_TYPE_IQ2_XS, GGML_TYPE_IQ2_S, GGML_TYPE_IQ3_XXS, GGML_TYPE_IQ3_S,
                    GGML_TYPE_IQ4_NL, GGML_TYPE_IQ4_XS, GGML_TYPE_MXFP4, GGML_TYPE_IQ1_S,
                    GGML_TYPE_IQ1_M, GGML_TYPE_TQ1_0, GGML_TYPE_NVFP4, GGML_TYPE_Q1_0,
                    GGML_TYPE_Q2_0, GGML_TYPE_F8_E4M3),
    [](const auto& each) { return ggml_type_name(each.param); });

TEST_P(EachType, MultipliesAnyNumberOfRows) {
  for (const int64_t rows : {1, 7, 70}) {
    ExpectAgreement(1, 0, [&](Graph& g) {
      ggml_tensor* weight = g.Weight(GetParam(), 512, 75);
      return ggml_mul_mat(g, weight, g.Input(512, rows));
    });
  }
}

TEST_P(EachType, BroadcastsOverUpperDimensions) {
  for (const auto& [ne2, ne3] : {std::pair{1, 1}, {2, 1}, {1, 3}, {4, 3}}) {
    ExpectAgreement(1, 0, [ne2 = ne2, ne3 = ne3](Graph& g) {
      ggml_tensor* weight = g.Weight(GetParam(), 256, 20, ne2, ne3);
      return ggml_mul_mat(g, weight, g.Input(256, 3, 4, 6));
    });
  }
}

// As llama.cpp multiplies by attn_k_b in latent attention.
TEST(Ggml, RunsAProductForEachHeadAsOneCall) {
  for (const int64_t tokens : {1, 4}) {
    ExpectAgreement(1, 0, [&](Graph& g) {
      ggml_tensor* weight = g.Weight(GGML_TYPE_Q8_0, 128, 64, 128);
      ggml_tensor* q = g.Input(192, 128, tokens);
      q = ggml_view_3d(g, q, 128, 128, tokens, q->nb[1], q->nb[2], 0);
      return ggml_mul_mat(g, weight, ggml_permute(g, q, 0, 2, 1, 3));
    });
    EXPECT_EQ(stack_calls, 1);
  }
}

TEST_P(EachType, ReadsViewsAndPermutedInputs) {
  for (const int64_t rows : {1, 3}) {
    for (const bool permuted : {false, true}) {
      ExpectAgreement(1, 0, [&](Graph& g) {
        ggml_tensor* weight = g.Weight(GetParam(), 256, 20);
        ggml_tensor* all = g.Input(300, 5, 4);
        ggml_tensor* x =
            ggml_view_3d(g, all, 256, rows, 4, all->nb[1], all->nb[2], all->nb[1] + 12);
        return ggml_mul_mat(g, weight, permuted ? ggml_permute(g, x, 0, 2, 1, 3) : x);
      });
    }
  }
}

TEST_P(EachType, MultipliesByExperts) {
  for (const int64_t inputs_per_token : {1, 2}) {
    ExpectAgreement(1, 0, [&](Graph& g) {
      ggml_tensor* experts = g.Weight(GetParam(), 256, 40, 5);
      ggml_tensor* ranked = g.Indices({4, 0, 9, 1, 4, 9, -1, 2, 9}, 3);
      ggml_tensor* chosen = ggml_view_2d(g, ranked, 2, 3, ranked->nb[1], 0);
      return ggml_mul_mat_id(g, experts, g.Input(256, inputs_per_token, 3), chosen);
    });
  }
}

struct Ffn {
  Ffn(Graph& g, ggml_type type, ggml_glu_op op, ggml_tensor* x, ggml_tensor* other_x = nullptr)
      : gate(ggml_mul_mat(g, g.Weight(type, 256, 512), x)),
        up(ggml_mul_mat(g, g.Weight(type, 256, 512), other_x != nullptr ? other_x : x)),
        hidden(ggml_glu_split(g, gate, up, op)),
        down(ggml_mul_mat(g, g.Weight(GGML_TYPE_Q6_K, 512, 256), hidden)) {}

  ggml_tensor *gate, *up, *hidden, *down;
};

constexpr ggml_glu_op kGates[] = {GGML_GLU_OP_SWIGLU, GGML_GLU_OP_GEGLU, GGML_GLU_OP_REGLU,
                                  GGML_GLU_OP_GEGLU_ERF, GGML_GLU_OP_GEGLU_QUICK};

TEST_P(EachType, FusesAnFfn) {
  for (const int64_t rows : {1, 100}) {
    ExpectAgreement(4, 1, [&](Graph& g) {
      return Ffn(g, GetParam(), GGML_GLU_OP_SWIGLU, g.Input(256, rows, 3)).down;
    });
  }
}

// With gate and up in one tensor, and biases.
TEST_P(EachType, FusesABlockOfExperts) {
  const auto build = [](Graph& g) {
    ggml_tensor* chosen = g.Indices({1, 0, 0, 1, 1, 1}, 2);
    const auto project = [&](ggml_tensor* x, int64_t outputs) {
      ggml_tensor* product = ggml_mul_mat_id(g, g.Weight(GetParam(), 256, outputs, 2), x, chosen);
      return ggml_add_id(g, product, g.Weight(GGML_TYPE_F32, outputs, 2), chosen);
    };
    return project(ggml_swiglu(g, project(g.Input(256, 1, 3), 512)), 40);
  };
  Graph stock(Place::kStock);
  const Row expected = stock.Run(build(stock));
  for (const Place place : {Place::kCpuBuffer, Place::kMappedFile}) {
    Graph graph(place);
    EXPECT_LT(Distance(graph.Run(build(graph)), expected), kInt8LayerBound / 2);
    EXPECT_EQ(graph.blocks.size(), 1u);
    EXPECT_EQ(graph.left, 0);
  }
}

// In f32, where the bound can tell one activation from another.
TEST(Ggml, RunsEachGateInEachForm) {
  for (const ggml_glu_op op : kGates) {
    for (const int form : {0, 1, 2}) {
      const auto build = [&](Graph& g) {
        ggml_tensor* weight = g.Weight(GGML_TYPE_F32, 256, 90);
        ggml_tensor* product = ggml_mul_mat(g, weight, g.Input(256, 3, 2));
        return form == 2 ? ggml_glu_split(g, product, g.Input(90, 3, 2), op)
                         : ggml_glu(g, product, op, form == 1);
      };
      Graph stock(Place::kStock), graph(Place::kMappedFile);
      const bool from_table = op == GGML_GLU_OP_GEGLU || op == GGML_GLU_OP_GEGLU_QUICK;  // in f16
      EXPECT_LT(Distance(graph.Run(build(graph)), stock.Run(build(stock))),
                from_table ? 1e-3 : 1e-5);
      EXPECT_EQ(graph.taken, 2);
    }
  }
}

TEST(Ggml, DoesNotFuseWhatSomethingElseReads) {
  for (ggml_tensor* Ffn::*part : {&Ffn::gate, &Ffn::up, &Ffn::hidden}) {
    ExpectAgreement(4, 0, [&](Graph& g) {
      const Ffn ffn(g, GGML_TYPE_Q8_0, GGML_GLU_OP_SWIGLU, g.Input(256, 5));
      return ggml_add(g, ffn.down, ggml_view_2d(g, ffn.*part, 256, 5, (ffn.*part)->nb[1], 0));
    });
  }
  ExpectAgreement(4, 0, [&](Graph& g) {
    const Ffn ffn(g, GGML_TYPE_Q8_0, GGML_GLU_OP_SWIGLU, g.Input(256, 5));
    ggml_set_output(ffn.hidden);
    return ffn.down;
  });
  ExpectAgreement(4, 0, [&](Graph& g) {
    ggml_tensor* all = g.Input(256, 10);
    return Ffn(g, GGML_TYPE_Q8_0, GGML_GLU_OP_SWIGLU, ggml_view_2d(g, all, 256, 5, all->nb[1], 0),
               ggml_view_2d(g, all, 256, 5, all->nb[1], 1024))
        .down;
  });
}

// ggml's allocator takes an FFN's input for dead once gate and up have run, and may put the output
// there. A fused FFN is then still reading it. The test places both, so as not to depend on that.
TEST(Ggml, FusesAnFfnWhoseOutputOverlapsItsInput) {
  constexpr int64_t kRows = 300;  // more than one of the library's row blocks
  constexpr size_t kRowBytes = 256 * sizeof(float);
  const ggml_backend_buffer_ptr shared(
      ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), 2 * kRows * kRowBytes));
  char* base = static_cast<char*>(ggml_backend_buffer_get_base(shared.get()));
  for (const size_t shift : {size_t{0}, size_t{64}, 100 * kRowBytes}) {
    ExpectAgreement(4, 1, [&](Graph& g) {
      ggml_tensor* x = g.Input(256, kRows);
      ggml_tensor* out = Ffn(g, GGML_TYPE_F32, GGML_GLU_OP_SWIGLU, x).down;
      EXPECT_EQ(ggml_backend_tensor_alloc(shared.get(), x, base), GGML_STATUS_SUCCESS);
      EXPECT_EQ(ggml_backend_tensor_alloc(shared.get(), out, base + shift), GGML_STATUS_SUCCESS);
      return out;
    });
  }
}

TEST(Ggml, FusesEachFfnOfAChain) {
  const auto build = [](Graph& g) {
    ggml_tensor* x = g.Input(256, 300);
    for (const ggml_glu_op op : {GGML_GLU_OP_SWIGLU, GGML_GLU_OP_GEGLU_ERF}) {
      x = ggml_mul_mat(g, g.Weight(GGML_TYPE_F32, 256, 256), Ffn(g, GGML_TYPE_F32, op, x).down);
    }
    return x;
  };
  Graph stock(Place::kStock), graph(Place::kMappedFile);
  EXPECT_LT(Distance(graph.Run(build(graph)), stock.Run(build(stock))), kInt8LayerBound);
  EXPECT_EQ(graph.taken, 10);
  EXPECT_EQ(graph.fused, 2);
}

// llama-imatrix asks for each product, and reads its input.
TEST(Ggml, ShowsAnEvalCallbackTheInputOfTheDownProjection) {
  struct Observer {
    ggml_tensor* wanted;
    Row input;
  };
  const auto observe = [](Graph& g) {
    const Ffn first(g, GGML_TYPE_Q8_0, GGML_GLU_OP_SWIGLU, g.Input(256, 5));
    const Ffn second(g, GGML_TYPE_Q8_0, GGML_GLU_OP_SWIGLU, first.down);
    Observer observer{second.down, {}};
    g.callback_data = &observer;
    g.callback = [](ggml_tensor* node, bool ask, void* data) {
      Observer& self = *static_cast<Observer*>(data);
      if (ask) return node == self.wanted;
      const auto* input = static_cast<const float*>(node->src[1]->data);
      self.input.assign(input, input + ggml_nelements(node->src[1]));
      return true;
    };
    g.Run(second.down);
    return observer.input;
  };
  Graph stock(Place::kStock), graph(Place::kMappedFile);
  const Row expected = observe(stock);
  ASSERT_EQ(expected.size(), 512u * 5);
  EXPECT_LT(Distance(observe(graph), expected), kInt8LayerBound);
  EXPECT_EQ(graph.fused, 1);
}

// That means a Walsh-Hadamard transform, whatever the matrix holds.
TEST(Ggml, DoesNotReadTheMatrixOfAProductWithTheHadamardHint) {
  ExpectAgreement(1, 0, [](Graph& g) {
    ggml_tensor* weight = g.Weight(GGML_TYPE_F32, 256, 256);
    ggml_tensor* product = ggml_mul_mat(g, weight, g.Input(256, 3));
    ggml_mul_mat_set_hint(product, GGML_HINT_SRC0_IS_HADAMARD);
    return product;
  });
}

TEST(Ggml, LeavesToGgmlANodeWithAnOperandThatItDoesNotKnow) {
  for (const bool product : {false, true}) {
    Graph g(Place::kMappedFile);
    ggml_tensor *x = g.Leaf(GGML_TYPE_F32, 256), *weight = g.Weight(GGML_TYPE_F32, 256, 1);
    ggml_tensor* node = product ? ggml_mul_mat(g, weight, x) : ggml_add(g, weight, x);
    node->src[2] = x;
    g.Run(node);
    EXPECT_EQ(g.left, 1);
  }
}

TEST(Ggml, LeavesToGgmlAProductWithAParameterThatItDoesNotKnow) {
  ExpectAgreement(0, 0, [](Graph& g) {
    ggml_tensor* weight = g.Weight(GGML_TYPE_F32, 256, 20);
    ggml_tensor* product = ggml_mul_mat(g, weight, g.Input(256, 3));
    product->op_params[std::size(product->op_params) - 1] = 1;
    return product;
  });
}

// ggml's CPU backend ignores ggml_prec_set_src, so the reference has it decode the weights to f32.
TEST_P(EachType, RoundsInputsNoFurtherThanAskedFor) {
  enum Kind { kProduct, kExperts, kFfn };
  for (const ggml_prec least : {GGML_PREC_F32, GGML_PREC_BF16, GGML_PREC_F16}) {
    // These weights' inputs may be rounded to bf16, which ggml ranks above f16.
    if (GetParam() == GGML_TYPE_BF16 && least != GGML_PREC_F32) continue;
    for (const Kind kind : {kProduct, kExperts, kFfn}) {
      const auto run = [&](Place place) {
        Graph g(place);
        const auto multiply = [&](ggml_tensor* x) {
          ggml_tensor* weight = g.Weight(GetParam(), 256, 256);
          if (place == Place::kStock) weight = ggml_cast(g, weight, GGML_TYPE_F32);
          ggml_tensor* product = kind == kExperts ? ggml_mul_mat_id(g, weight, x, g.Indices({0}, 1))
                                                  : ggml_mul_mat(g, weight, x);
          EXPECT_TRUE(ggml_prec_set_src(product, least, 1));
          EXPECT_TRUE(ggml_prec_set_acc(product, GGML_PREC_F32));
          return product;
        };
        ggml_tensor* x = g.Input(256, 1);
        ggml_tensor* y = multiply(x);
        if (kind == kFfn) y = multiply(ggml_swiglu_split(g, y, multiply(x)));
        Row result = g.Run(y);
        EXPECT_EQ(g.fused, kind == kFfn && place != Place::kStock);
        return result;
      };
      const Row expected = run(Place::kStock);
      for (const Place place : {Place::kCpuBuffer, Place::kMappedFile}) {
        EXPECT_LT(Distance(run(place), expected), kLayerBound) << least << ", kind " << kind;
      }
    }
  }
}

TEST(Ggml, TakesAnyThreadCountThatGgmlTakes) {
  const auto run = [](int threads) {
    Graph g(Place::kMappedFile);
    g.threads = threads;
    ggml_tensor* weight = g.Weight(GGML_TYPE_Q8_0, 256, 20);
    return g.Run(ggml_mul_mat(g, weight, g.Input(256, 3)));  // too small to start threads
  };
  const Row expected = run(2);
  for (const int threads : {-1, 0, 1, 5000}) EXPECT_EQ(run(threads), expected) << threads;
}

TEST(Ggml, LeavesToGgmlWhatItDoesNotHave) {
  ExpectAgreement(0, 0, [](Graph& g) {
    ggml_tensor* weight = g.Weight(GGML_TYPE_TQ2_0, 256, 20);
    return ggml_swiglu(g, ggml_mul_mat(g, weight, g.Input(256, 3)));
  });
  ExpectAgreement(0, 0, [](Graph& g) {
    ggml_tensor* weight = g.Weight(GGML_TYPE_Q8_0, 256, 20);
    ggml_tensor* part = ggml_view_2d(g, weight, 256, 9, weight->nb[1], weight->nb[1]);
    return ggml_mul_mat(g, part, ggml_get_rows(g, weight, g.Indices({3, 19}, 2)));
  });
  ExpectAgreement(1, 0, [](Graph& g) {
    ggml_tensor* weight = g.Weight(GGML_TYPE_F16, 256, 20);
    ggml_tensor* product = ggml_mul_mat(g, weight, g.Input(256, 3));
    return ggml_swiglu_oai(g, product, product, 1.5f, 7);
  });
}

}  // namespace
}  // namespace sluice::test
