// What the backend does as ggml loads it, and as a model's weights arrive.

#include <string>
#include <vector>

#include "tests/ggml/graph.h"

namespace {
const char* pretended_warning = nullptr;
bool last_context_was_named = false;
}  // namespace

// These two stand before the shared library's own, so that a test can be on another machine.

sluice_status sluice_context_create(const sluice_context_options* options, sluice_context** out) {
  const std::string name = options->backend != nullptr ? options->backend : "";
  last_context_was_named = !name.empty() && name != "auto" && name != "cpu";
  const sluice_status status = SLUICE_ORIGINAL(sluice_context_create)(options, out);
  sluice::test::trial_contexts.erase(*out);
  if (options->parallel_for == nullptr) sluice::test::trial_contexts.insert(*out);
  return status;
}

// As in the library, a backend that was chosen by name has nothing to warn of.
const char* sluice_context_warning(const sluice_context* /*context*/) {
  return last_context_was_named ? nullptr : pretended_warning;
}

namespace sluice::test {
namespace {

// A CPU whose ggml has an extra buffer type of that name, which takes every product, and these
// features. Plant it before Sluice is loaded.
class PlantedBuffer {
 public:
  PlantedBuffer(const char* name, const std::vector<const char*>& features) {
    for (const char* feature : features) features_.push_back({feature, "1"});
    features_.push_back({nullptr, nullptr});
    type_.context = const_cast<char*>(name);
    type_.iface.get_name = [](auto self) { return static_cast<const char*>(self->context); };
    type_.iface.is_host = nullptr;

    ggml_backend_dev_t cpu = CpuDevice();
    cpu->iface.supports_op = [](auto /*device*/, auto /*op*/) { return true; };
    cpu->reg->iface.get_proc_address = [](ggml_backend_reg_t registry, const char* wanted) {
      const ggml_backend_get_features_t list = [](auto /*registry*/) { return features_.data(); };
      return wanted == std::string("ggml_backend_get_features") ? reinterpret_cast<void*>(list)
                                                                : stock_(registry, wanted);
    };
  }

  // Asks as llama.cpp does, before it places a weight: with no data, in an empty buffer.
  bool Takes(ggml_type type, int64_t experts = 0) {
    const Graph g(Place::kStock);
    const ggml_backend_buffer_ptr buffer(ggml_backend_buft_alloc_buffer(&type_, 0));
    ggml_tensor* weight = ggml_new_tensor_3d(g, type, 256, 64, experts != 0 ? experts : 1);
    weight->buffer = buffer.get();
    ggml_tensor* x = ggml_new_tensor_3d(g, GGML_TYPE_F32, 256, 2, experts != 0 ? 512 : 1);
    return ggml_backend_dev_supports_op(
        CpuDevice(),
        experts != 0 ? ggml_mul_mat_id(g, weight, x, ggml_new_tensor_2d(g, GGML_TYPE_I32, 2, 512))
                     : ggml_mul_mat(g, weight, x));
  }

 private:
  static inline std::vector<ggml_backend_feature> features_;
  static inline const auto stock_ = ggml_backend_cpu_reg() -> iface.get_proc_address;
  ggml_backend_buffer_type type_ = *ggml_backend_cpu_buffer_type();
};

TEST(Ggml, KeepsGgmlFromRepackingWhatSluiceRuns) {
  InNewProcess([] {
    PlantedBuffer repacking("CPU_REPACK", {"AVX2", "DOTPROD"});
    EXPECT_TRUE(repacking.Takes(GGML_TYPE_Q4_0));
    ggml_backend_reg_t sluice = LoadSluice();
    EXPECT_EQ(MessagesOf([&] {
                EXPECT_FALSE(repacking.Takes(GGML_TYPE_Q4_0));
                EXPECT_FALSE(repacking.Takes(GGML_TYPE_MXFP4, 8));
                EXPECT_TRUE(repacking.Takes(GGML_TYPE_TQ2_0));
              }),
              "");
    ggml_backend_unload(sluice);
    EXPECT_TRUE(repacking.Takes(GGML_TYPE_Q4_0));
  });
}

TEST(Ggml, LeavesWeightsWithMatrixKernelsThatSluiceLacksAndSaysSoOnce) {
  struct Cpu {
    const char* buffer;
    std::vector<const char*> features;
    std::string kernels;
    ggml_type without_kernel;
  };
  for (const Cpu& cpu : {Cpu{"AMX", {"AMX_INT8"}, "AMX", GGML_TYPE_F16},
                         Cpu{"CPU_REPACK", {"NEON", "MATMUL_INT8"}, "i8mm", GGML_TYPE_IQ4_NL},
                         Cpu{"CPU_KLEIDIAI", {"MATMUL_INT8", "SME"}, "SME", GGML_TYPE_COUNT}}) {
    SCOPED_TRACE(cpu.kernels);
    InNewProcess([&] {
      PlantedBuffer planted(cpu.buffer, cpu.features);
      LoadSluice();
      EXPECT_EQ(MessagesOf([&] {
                  EXPECT_TRUE(planted.Takes(GGML_TYPE_Q4_0));
                  EXPECT_TRUE(planted.Takes(GGML_TYPE_Q8_0, 8));
                  EXPECT_FALSE(cpu.without_kernel != GGML_TYPE_COUNT &&
                               planted.Takes(cpu.without_kernel));
                }),
                "sluice: warning: ggml has " + cpu.kernels +
                    " kernels for this CPU, which Sluice lacks, so the weights in their formats "
                    "stay with ggml; --no-repack gives them to Sluice");
    });
  }
}

// The installed file has a C++ runtime of its own, which has to catch what ggml's throws.
TEST(Ggml, TurnsAnExceptionOfTheHostsIntoAStatus) {
  InNewProcess([] {
    static bool fail = false;
    CpuDevice()->iface.init_backend = [](ggml_backend_dev_t, const char*) {
      ggml_backend_t backend = ggml_backend_cpu_init();
      static const auto stock = backend->iface.graph_compute;
      backend->iface.graph_compute = [](ggml_backend_t self, ggml_cgraph* graph) {
        return fail ? throw std::bad_alloc() : stock(self, graph);
      };
      return backend;
    };
    ASSERT_NE(ggml_backend_load(SLUICE_GGML_INSTALLED), nullptr);
    fail = true;
    Graph graph(Place::kCpuBuffer);
    graph.expected_status = GGML_STATUS_FAILED;
    EXPECT_EQ(MessagesOf([&] { graph.Run(ggml_sin(graph, graph.Leaf(GGML_TYPE_F32, 4))); }),
              "sluice: std::bad_alloc");
  });
}

TEST(Ggml, PassesOnTheLibrarysWarningOnce) {
  for (const char* warning : {"avx3 was not built", static_cast<const char*>(nullptr)}) {
    InNewProcess([&] {
      pretended_warning = warning;
      const std::string ours = MessagesOf([] {
        EXPECT_NE(LoadSluice(), nullptr);
        EXPECT_NE(ggml_backend_load(SLUICE_GGML_BACKEND), nullptr);
        Graph graph(Place::kMappedFile);
        ggml_tensor* weight = graph.Weight(GGML_TYPE_Q8_0, 256, 20);
        graph.Run(ggml_mul_mat(graph, weight, graph.Input(256, 3)));
      });
      EXPECT_EQ(ours, warning != nullptr ? "sluice: warning: avx3 was not built" : "");
    });
  }
}

}  // namespace
}  // namespace sluice::test
