// The stand-in behaves as ggml's CPU backend does, whenever and however Sluice is loaded.

#include <string>
#include <tuple>

#include "tests/ggml/attention.h"

namespace sluice::test {
namespace {

// Two layers of a product and attention, with nodes of ggml's before, between and after them.
ggml_tensor* TwoLayers(Graph& g, ggml_tensor** first_attention = nullptr) {
  const Attention a;
  ggml_tensor* x = ggml_sin(g, g.Input(a.size, a.heads, a.queries));
  x = ggml_mul_mat(g, g.Weight(GGML_TYPE_F32, a.size, a.size), x);
  x = a.Build(g, x);
  if (first_attention != nullptr) *first_attention = x;
  x = ggml_mul(g, ggml_sin(g, x), g.Input(a.size, 1));
  return ggml_sin(g, a.Build(g, x));
}

// Expects all on Sluice if `attended` is 2, and nothing if it is 0.
void ExpectTwoLayers(Graph& graph, int attended) {
  Graph stock(Place::kStock);
  EXPECT_LT(Distance(graph.Run(TwoLayers(graph)), stock.Run(TwoLayers(stock))), kAttentionBound);
  EXPECT_EQ(graph.taken, attended / 2);
  EXPECT_EQ(graph.attended, attended);
}

void ExpectTwoLayers(int attended) {
  Graph graph(Place::kCpuBuffer);
  ExpectTwoLayers(graph, attended);
}

TEST(GgmlStandIn, RunsTheNodesRoundAttentionInOrder) { ExpectTwoLayers(2); }

TEST(GgmlStandIn, IsStockWhenAskedForAReference) {
  Graph stock(Place::kStock), graph(Place::kCpuBuffer);
  stock.configure_cpu =
      graph.configure_cpu = [](ggml_backend_t cpu) { ggml_backend_cpu_set_use_ref(cpu, true); };
  EXPECT_EQ(graph.Run(Attention().Build(graph)), stock.Run(Attention().Build(stock)));
  EXPECT_EQ(graph.attended, 0);
}

TEST(GgmlStandIn, StopsWhereTheAbortCallbackSays) {
  for (size_t regions : {1, 2}) {
    Graph graph(Place::kCpuBuffer);
    graph.expected_status = GGML_STATUS_ABORTED;
    graph.configure_cpu = [&](ggml_backend_t cpu) {
      const auto abort = [](void* limit) {
        return phases_of_regions.size() >= *static_cast<size_t*>(limit);
      };
      ggml_backend_cpu_set_abort_callback(cpu, abort, &regions);
    };
    // With no node of ggml's between or after them, only the stand-in can ask.
    graph.Run(Attention().Build(graph, Attention().Build(graph)));
    EXPECT_EQ(phases_of_regions.size(), regions);
  }
}

TEST(GgmlStandIn, HasAsManyThreadsAsGgml) {
  ggml_threadpool_params parameters = ggml_threadpool_params_default(3);
  ggml_threadpool_t three = ggml_threadpool_new(&parameters);
  const ggml_threadpool_t none = nullptr;
  for (const auto& [threads, pool, expected] : {std::tuple{1, none, 1},
                                                {5, none, 5},
                                                {-1, none, GGML_DEFAULT_N_THREADS},
                                                {2, three, 2},
                                                {0, three, 3}}) {
    Graph graph(Place::kCpuBuffer);
    graph.threads = threads;
    graph.configure_cpu = [pool = pool](ggml_backend_t cpu) {
      ggml_backend_cpu_set_threadpool(cpu, pool);
    };
    ExpectTwoLayers(graph, 2);
    EXPECT_EQ(attention_threads, expected);
  }
  ggml_threadpool_free(three);
}

TEST(GgmlStandIn, ShowsAnEvalCallbackTheResultOfAttention) {
  struct Observer {
    ggml_tensor* wanted = nullptr;
    Row result;
  };
  const auto observe = [](Graph& g) {
    Observer observer;
    g.callback_data = &observer;
    g.callback = [](ggml_tensor* node, bool ask, void* data) {
      Observer& self = *static_cast<Observer*>(data);
      if (ask) return node == self.wanted;
      const auto* result = static_cast<const float*>(node->data);
      self.result.assign(result, result + ggml_nelements(node));
      return true;
    };
    g.Run(TwoLayers(g, &observer.wanted));
    return observer.result;
  };
  Graph stock(Place::kStock), graph(Place::kCpuBuffer);
  const Row expected = observe(stock);
  ASSERT_FALSE(expected.empty());
  EXPECT_LT(Distance(observe(graph), expected), kAttentionBound);
  EXPECT_EQ(graph.attended, 2);
}

// As those of a model that was loaded before Sluice. Only ggml can read them.
TEST(GgmlStandIn, MultipliesByWeightsInGgmlsExtraBuffers) {
  LoadSluice();
  const auto extra_types = reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(
      ggml_backend_reg_get_proc_address(CpuDevice()->reg, "ggml_backend_dev_get_extra_bufts"));
  ggml_backend_buffer_type_t* type = extra_types(CpuDevice());
  while (*type != nullptr && ggml_backend_buft_name(*type) != std::string("CPU_REPACK")) ++type;
  ASSERT_NE(*type, nullptr);
  if (!ggml_cpu_has_avx2() && !ggml_cpu_has_dotprod()) GTEST_SKIP() << "ggml repacks nothing here";
  const auto run = [&](Graph& g) {
    const Attention a;
    const ggml_tensor* plain = g.Leaf(GGML_TYPE_IQ4_NL, a.size, a.size);
    ggml_tensor* weight = ggml_dup_tensor(g, plain);
    const ggml_backend_buffer_ptr buffer(ggml_backend_buft_alloc_buffer(*type, ggml_nbytes(plain)));
    ggml_backend_tensor_alloc(buffer.get(), weight, ggml_backend_buffer_get_base(buffer.get()));
    ggml_backend_tensor_set(weight, plain->data, 0, ggml_nbytes(plain));
    ggml_backend_buffer_set_usage(buffer.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    ggml_tensor* q = ggml_mul_mat(g, weight, g.Input(a.size, a.heads * a.queries));
    return g.Run(
        a.Build(g, ggml_reshape_3d(g, ggml_scale(g, q, 0.125f), a.size, a.heads, a.queries)));
  };
  Graph stock(Place::kStock), graph(Place::kCpuBuffer);
  EXPECT_LT(Distance(run(graph), run(stock)), kAttentionBound);
  EXPECT_EQ(graph.attended, 1);
  EXPECT_EQ(graph.taken, 0);
}

TEST(GgmlStandIn, AsksTheAbortCallbackAfterAProduct) {
  Graph g(Place::kCpuBuffer);
  g.expected_status = GGML_STATUS_ABORTED;
  g.configure_cpu = [](ggml_backend_t cpu) {
    ggml_backend_cpu_set_abort_callback(
        cpu, [](void* /*data*/) { return true; }, nullptr);
  };
  g.Run(ggml_mul_mat(g, g.Weight(GGML_TYPE_F32, 32, 4), g.Leaf(GGML_TYPE_F32, 32)));
  EXPECT_EQ(g.taken, 1);
}

// A model that is already loaded holds that address. ggml_backend_load_all may run several times.
TEST(GgmlStandIn, KeepsTheCpuDeviceHoweverOftenItIsLoaded) {
  InNewProcess([] {
    ggml_backend_dev_t before = CpuDevice();
    const size_t devices = ggml_backend_dev_count();
    for (int i = 0; i < 2; ++i) {
      EXPECT_NE(ggml_backend_load(SLUICE_GGML_BACKEND), nullptr);
      Graph graph(Place::kCpuBuffer);
      graph.cpu.reset(ggml_backend_dev_init(CpuDevice(), nullptr));
      EXPECT_EQ(MessagesOf([&] { ExpectTwoLayers(graph, 2); }), "");
      EXPECT_EQ(ggml_backend_get_device(graph.cpu.get()), before);
      EXPECT_EQ(CpuDevice(), before);
      EXPECT_EQ(ggml_backend_dev_count(), devices);
    }
  });
}

// As a program may order them in a GGML_BACKEND_DL build.
TEST(GgmlStandIn, AsksToBeLoadedAfterTheCpuDevice) {
  InNewProcess([] {
    ggml_backend_unload(ggml_backend_cpu_reg());
    EXPECT_EQ(
        MessagesOf([] { EXPECT_EQ(ggml_backend_load(SLUICE_GGML_BACKEND), nullptr); }),
        "sluice: the backend is not in use: ggml has no CPU device yet; load Sluice after it");
    ggml_backend_register(ggml_backend_cpu_reg());
    ExpectTwoLayers(2);
  });
}

TEST(GgmlStandIn, StepsDownWhenSluiceIsUnloaded) {
  InNewProcess([] {
    const ggml_backend_ptr stock(ggml_backend_cpu_init());
    ggml_backend_unload(ggml_backend_load(SLUICE_GGML_BACKEND));
    const ggml_backend_ptr cpu(ggml_backend_dev_init(CpuDevice(), nullptr));
    EXPECT_EQ(cpu->iface.graph_compute, stock->iface.graph_compute);
    ExpectTwoLayers(2);  // which loads it again
  });
}

TEST(GgmlStandIn, SaysOnceThatAnEarlierCpuBackendIsStock) {
  InNewProcess([] {
    Graph graph(Place::kCpuBuffer);
    graph.cpu.reset(ggml_backend_dev_init(CpuDevice(), nullptr));
    EXPECT_EQ(MessagesOf([&] { ExpectTwoLayers(graph, 0); }),
              "sluice: warning: nothing runs on Sluice, because the CPU backend was "
              "started before Sluice was loaded, or by ggml_backend_cpu_init and not through its "
              "device");
  });
}

TEST(GgmlStandIn, StaysOutOfACpuBackendWhoseSettingsItCannotRead) {
  InNewProcess([] {
    CpuDevice()->iface.init_backend = [](ggml_backend_dev_t, const char*) {
      ggml_backend_t backend = ggml_backend_cpu_init();
      backend->iface.graph_plan_create = [](ggml_backend_t, const ggml_cgraph*) -> void* {
        return new ggml_cplan{};
      };
      backend->iface.graph_plan_free = [](ggml_backend_t, void* plan) {
        delete static_cast<ggml_cplan*>(plan);
      };
      return backend;
    };
    EXPECT_EQ(MessagesOf([] { ExpectTwoLayers(0); }),
              "sluice: the backend is not in use: it does not know this ggml's CPU settings; "
              "update Sluice, or llama.cpp if that is the older");
  });
}

}  // namespace
}  // namespace sluice::test
