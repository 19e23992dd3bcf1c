// Graphs built through ggml's own API give the same results with Sluice as on ggml's CPU backend.

#include <dlfcn.h>
#include <ggml-backend-impl.h>
#include <ggml-cpp.h>
#include <ggml-cpu.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "tests/support/layer.h"

namespace {
const char* pretended_version = nullptr;
}

// Stands before ggml's own, so that a test can be another version.
const char* ggml_version() {
  if (pretended_version != nullptr) return pretended_version;
  return reinterpret_cast<const char* (*)()>(dlsym(RTLD_NEXT, "ggml_version"))();
}

namespace sluice::test {
namespace {

ggml_backend_dev_t SluiceDevice() {
  static ggml_backend_reg_t registry = ggml_backend_load(SLUICE_GGML_BACKEND);
  return ggml_backend_reg_dev_get(registry, 0);
}

enum class Place { kStock, kAllocated, kMappedFile };

// Builds a graph from random tensors, which are the same in each Place, and runs it.
class Graph {
 public:
  explicit Graph(Place place) : place_(place) {}

  operator ggml_context*() const { return context_.get(); }  // NOLINT(google-explicit-constructor)

  ggml_tensor* Weight(ggml_type type, int64_t inputs, int64_t outputs, int64_t ne2 = 1,
                      int64_t ne3 = 1) {
    ggml_tensor* tensor = ggml_new_tensor_4d(*this, type, inputs, outputs, ne2, ne3);
    const Values floats = Values::Gaussian(random_, SLUICE_F32, ggml_nrows(tensor), inputs, 0.06f);
    std::vector<char> bytes(ggml_nbytes(tensor));
    ggml_quantize_chunk(type, floats.floats(), bytes.data(), 0, floats.rows(), inputs, nullptr);
    Store(tensor, bytes.data(), place_);
    ggml_backend_buffer_set_usage(tensor->buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    return tensor;
  }

  // An intermediate, so that the allocator is free to reuse its memory.
  ggml_tensor* Input(int64_t ne0, int64_t ne1, int64_t ne2 = 1, int64_t ne3 = 1) {
    ggml_tensor* tensor = ggml_new_tensor_4d(*this, GGML_TYPE_F32, ne0, ne1, ne2, ne3);
    Store(tensor, Values::Gaussian(random_, SLUICE_F32, ggml_nrows(tensor), ne0).floats());
    return ggml_scale(*this, tensor, 1.5f);
  }

  ggml_tensor* Indices(const std::vector<int32_t>& values, int64_t ne0) {
    ggml_tensor* tensor = ggml_new_tensor_2d(*this, GGML_TYPE_I32, ne0, values.size() / ne0);
    Store(tensor, values.data());
    return tensor;
  }

  // Fills `taken`, and `fused` by whether the products before each gate were never written.
  Row Run(ggml_tensor* result) {
    ggml_set_output(result);
    ggml_cgraph* graph = ggml_new_graph(*this);
    ggml_build_forward_expand(graph, result);
    const ggml_backend_ptr sluice(ggml_backend_dev_init(SluiceDevice(), nullptr));
    const ggml_backend_ptr cpu(ggml_backend_cpu_init());
    ggml_backend_t backends[] = {sluice.get(), cpu.get()};
    const int skipped = place_ == Place::kStock;
    ggml_backend_cpu_set_n_threads(cpu.get(), 2);
    reinterpret_cast<ggml_backend_set_n_threads_t>(ggml_backend_reg_get_proc_address(
        ggml_backend_dev_backend_reg(SluiceDevice()), "ggml_backend_set_n_threads"))(sluice.get(),
                                                                                     2);
    const ggml_backend_sched_ptr scheduler(
        ggml_backend_sched_new(backends + skipped, nullptr, 2 - skipped, 256, false, true));
    EXPECT_TRUE(ggml_backend_sched_alloc_graph(scheduler.get(), graph));

    std::vector<const float*> last_gates;
    for (int i = 0; i < ggml_graph_n_nodes(graph); ++i) {
      ggml_tensor* node = ggml_graph_node(graph, i);
      if (ggml_backend_sched_get_tensor_backend(scheduler.get(), node) != sluice.get()) continue;
      if (node->view_src != nullptr) continue;
      ++taken;
      ggml_backend_buffer_clear(node->buffer, 0);
      if (node->op == GGML_OP_GLU) {
        last_gates.push_back(static_cast<float*>(node->data) + ggml_nelements(node) - 1);
      }
    }
    EXPECT_EQ(ggml_backend_sched_graph_compute(scheduler.get(), graph), GGML_STATUS_SUCCESS);
    for (const float* value : last_gates) fused += *value == 0;
    const auto* data = static_cast<const float*>(result->data);
    return {data, data + ggml_nelements(result)};
  }

  int taken = 0;
  int fused = 0;

 private:
  void Store(ggml_tensor* tensor, const void* bytes, Place place = Place::kStock) {
    const size_t size = ggml_nbytes(tensor);
    if (place == Place::kMappedFile) {
      std::FILE* file = std::tmpfile();
      std::fwrite(bytes, 1, size, file);
      std::fflush(file);
      void* data = mmap(nullptr, size, PROT_READ, MAP_SHARED, fileno(file), 0);
      std::fclose(file);
      mappings_.emplace_back(data, [size](void* mapping) { munmap(mapping, size); });
      buffers_.emplace_back(
          ggml_backend_dev_buffer_from_host_ptr(SluiceDevice(), data, size, size));
    } else {
      buffers_.emplace_back(ggml_backend_buft_alloc_buffer(
          place == Place::kStock ? ggml_backend_cpu_buffer_type()
                                 : ggml_backend_dev_buffer_type(SluiceDevice()),
          size));
    }
    ggml_backend_buffer_t buffer = buffers_.back().get();
    ggml_backend_tensor_alloc(buffer, tensor, ggml_backend_buffer_get_base(buffer));
    if (place != Place::kMappedFile) ggml_backend_tensor_set(tensor, bytes, 0, size);
  }

  Place place_;
  Random random_{1};
  ggml_context_ptr context_{ggml_init({1 << 20, nullptr, true})};
  std::vector<std::shared_ptr<void>> mappings_;
  std::vector<ggml_backend_buffer_ptr> buffers_;
};

void ExpectAgreement(int taken, int fused, const std::function<ggml_tensor*(Graph&)>& build) {
  Graph stock(Place::kStock);
  const Row expected = stock.Run(build(stock));
  for (const Place place : {Place::kAllocated, Place::kMappedFile}) {
    Graph graph(place);
    // Both round their inputs, each in its own way.
    EXPECT_LT(Distance(graph.Run(build(graph)), expected), kInt8LayerBound / 2);
    EXPECT_EQ(graph.taken, taken);
    EXPECT_EQ(graph.fused, fused);
  }
}

class EachType : public testing::TestWithParam<ggml_type> {};
INSTANTIATE_TEST_SUITE_P(Ggml, EachType,
                         testing::Values(GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16,
                                         GGML_TYPE_Q8_0, GGML_TYPE_Q4_0, GGML_TYPE_Q5_0,
                                         GGML_TYPE_Q4_K, GGML_TYPE_Q5_K, GGML_TYPE_Q6_K),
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

TEST(Ggml, RunsFfnsInARowOverReusedMemory) {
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
}

// ggml then reads pages that Sluice has packed and released.
TEST(Ggml, LeavesToGgmlWhatItDoesNotHave) {
  ExpectAgreement(0, 0, [](Graph& g) {
    ggml_tensor* weight = g.Weight(GGML_TYPE_Q4_1, 256, 20);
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
    return ggml_swiglu_oai(g, product, product, 1.702f, 7);
  });
}

TEST(Ggml, PacksOnlyWhatAFileBacks) {
  Graph mapped(Place::kMappedFile);
  EXPECT_NE(mapped.Weight(GGML_TYPE_Q4_0, 256, 64)->extra, nullptr);

  // Releasing these pages would zero them.
  const Values memory(SLUICE_F32, 64, 256);
  const ggml_backend_buffer_ptr buffer(
      ggml_backend_dev_buffer_from_host_ptr(SluiceDevice(), memory.Row(0), 65536, 65536));
  ggml_tensor* tensor = ggml_new_tensor_2d(mapped, GGML_TYPE_F32, 256, 64);
  ggml_backend_tensor_alloc(buffer.get(), tensor, memory.Row(0));
  EXPECT_EQ(tensor->extra, nullptr);
  EXPECT_TRUE(memory.Untouched());
}

TEST(Ggml, LeavesInItsFileWhatMemoryCannotHold) {
  const int64_t rows = sysconf(_SC_PHYS_PAGES);
  const int64_t cols = sysconf(_SC_PAGESIZE) / 2;
  const size_t bytes = rows * cols * 2;
  std::FILE* file = std::tmpfile();  // empty: touching the mapping would fault
  void* data = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, fileno(file), 0);
  std::fclose(file);
  const ggml_backend_buffer_ptr buffer(
      ggml_backend_dev_buffer_from_host_ptr(SluiceDevice(), data, bytes, bytes));
  const Graph graph(Place::kStock);
  ggml_tensor* tensor = ggml_new_tensor_2d(graph, GGML_TYPE_F16, cols, rows);
  ggml_backend_tensor_alloc(buffer.get(), tensor, data);
  EXPECT_EQ(tensor->extra, nullptr);
  munmap(data, bytes);
}

TEST(Ggml, StandsAsideWhereThereIsAGpu) {
  const auto load_beside_a_gpu = [] {
    static ggml_backend_device gpu = *ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    gpu.iface.get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_GPU; };
    ggml_backend_device_register(&gpu);
    _exit(ggml_backend_load(SLUICE_GGML_BACKEND) == nullptr ? 0 : 1);
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(load_beside_a_gpu(), testing::ExitedWithCode(0), "llama.cpp has a GPU");
}

TEST(Ggml, DeclinesAnotherVersionWithAMessage) {
  pretended_version = "0.0.7";
  testing::internal::CaptureStderr();
  EXPECT_EQ(ggml_backend_load(SLUICE_GGML_BACKEND), nullptr);
  EXPECT_NE(testing::internal::GetCapturedStderr().find("but this is 0.0.7"), std::string::npos);
  pretended_version = nullptr;
}

}  // namespace
}  // namespace sluice::test
