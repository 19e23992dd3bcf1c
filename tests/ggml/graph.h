// Builds a ggml graph, and runs it through ggml's scheduler with or without Sluice.
#ifndef SLUICE_TESTS_GGML_GRAPH_H_
#define SLUICE_TESTS_GGML_GRAPH_H_

#include <dlfcn.h>
#include <ggml-backend-impl.h>
#include <ggml-cpp.h>
#include <ggml-cpu.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <cstring>
#include <functional>
#include <memory>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include "tests/support/layer.h"

// The shared library's definition of a function that this program defines too.
#define SLUICE_ORIGINAL(function) reinterpret_cast<decltype(&function)>(dlsym(RTLD_NEXT, #function))

namespace sluice::test {

// calls.cc sets these, from functions that stand before the libraries' own.
inline std::set<const ggml_tensor*> computed_by_ggml;
inline std::vector<int> group_sizes;  // of each sluice_linear_group
inline std::vector<bool>
    experts_calls;                 // whether each sluice_stack_experts had the router's weights
inline int stack_calls = 0;        // of sluice_stack_linear
inline int ffn_calls = 0;          // of sluice_ffn
inline int attention_calls = 0;    // sequences of the sluice_attention_group calls that succeeded
inline int attention_threads = 0;  // in the context of the last one
inline bool spoil_attention = false;  // so that the library refuses it
inline int recordings_made = 0;
inline std::vector<int64_t> phases_of_regions;  // of each sluice_replay

// The backend lends a pool to each context but those of its trials, whose calls are not counted.
inline std::set<const sluice_context*> trial_contexts;
inline bool Counts(const sluice_context* context) { return trial_contexts.count(context) == 0; }

// Runs check() in a process that has not yet loaded the backend or started a thread.
inline void InNewProcess(const std::function<void()>& check) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT((check(), _exit(testing::Test::HasFailure())), testing::ExitedWithCode(0), "");
}

// The lines that Sluice prints during run(), less the one that says that it is on, joined without
// their line breaks.
inline std::string MessagesOf(const std::function<void()>& run) {
  testing::internal::CaptureStderr();
  run();
  std::istringstream log(testing::internal::GetCapturedStderr());
  std::string ours;
  for (std::string line; std::getline(log, line);) {
    if (line.rfind("sluice:", 0) == 0 && line.rfind("sluice: on,", 0) != 0) ours += line;
  }
  return ours;
}

inline ggml_backend_reg_t LoadSluice() {
  static ggml_backend_reg_t registry = ggml_backend_load(SLUICE_GGML_BACKEND);
  return registry;
}

inline ggml_backend_dev_t CpuDevice() {
  return ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
}

// Where the weights are. kStock is kCpuBuffer without Sluice.
enum class Place { kStock, kMappedFile, kCpuBuffer };

// ggml takes seconds to set up and search these types' code books. Random bytes reach every code.
// Each block starts with an f16 scale, which is set to give this root mean square.
inline std::vector<char> RandomCodes(Random& random, const ggml_tensor& tensor, float rms) {
  std::vector<char> bytes(ggml_nbytes(&tensor));
  for (char& byte : bytes) byte = static_cast<char>(random.Bits());
  std::vector<float> values(ggml_blck_size(tensor.type));
  for (size_t at = 0; at < bytes.size(); at += ggml_type_size(tensor.type)) {
    auto* block = reinterpret_cast<uint8_t*>(&bytes[at]);
    SetScales(*FindBlockFormat(tensor.type), block, 1, 0);
    ggml_get_type_traits(tensor.type)->to_float(&bytes[at], values.data(), values.size());
    float squares = 0;
    for (const float value : values) squares += value * value;
    SetScales(*FindBlockFormat(tensor.type), block, rms / std::sqrt(squares / values.size()), 0);
  }
  return bytes;
}

// Builds a graph from random tensors, which are the same in each Place, and runs it.
class Graph {
 public:
  explicit Graph(Place place) : place_(place) {}

  operator ggml_context*() const { return context_.get(); }  // NOLINT(google-explicit-constructor)

  ggml_tensor* Weight(ggml_type type, int64_t inputs, int64_t outputs, int64_t ne2 = 1,
                      int64_t ne3 = 1) {
    ggml_tensor* tensor = ggml_new_tensor_4d(*this, type, inputs, outputs, ne2, ne3);
    constexpr float kRms = 0.06f;
    std::vector<char> bytes(ggml_nbytes(tensor));
    if (std::strncmp(ggml_type_name(type), "iq", 2) == 0) {
      bytes = RandomCodes(random_, *tensor, kRms);
    } else {
      const Values floats = Values::Gaussian(random_, SLUICE_F32, ggml_nrows(tensor), inputs, kRms);
      ggml_quantize_chunk(type, floats.floats(), bytes.data(), 0, floats.rows(), inputs, nullptr);
    }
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

  // A leaf in the CPU's memory, such as a cache. Its values are Gaussian unless given.
  ggml_tensor* Leaf(ggml_type type, int64_t ne0, int64_t ne1 = 1, int64_t ne2 = 1, int64_t ne3 = 1,
                    const float* given = nullptr) {
    ggml_tensor* tensor = ggml_new_tensor_4d(*this, type, ne0, ne1, ne2, ne3);
    const Values floats = Values::Gaussian(random_, SLUICE_F32, ggml_nrows(tensor), ne0);
    std::vector<char> bytes(ggml_nbytes(tensor));
    ggml_quantize_chunk(type, given != nullptr ? given : floats.floats(), bytes.data(), 0,
                        floats.rows(), ne0, nullptr);
    Store(tensor, bytes.data());
    return tensor;
  }

  // Puts a node and its operands in the graph now, which fixes their order.
  ggml_tensor* Expand(ggml_tensor* node) {
    ggml_build_forward_expand(graph_, node);
    return node;
  }

  // Sets `taken` and the counts after it.
  Row Run(ggml_tensor* result) {
    ggml_set_output(result);
    Expand(result);
    LoadSluice();
    if (!cpu) {  // directly, which gives a stock one, or as llama.cpp starts it
      cpu.reset(place_ == Place::kStock ? ggml_backend_cpu_init()
                                        : ggml_backend_dev_init(CpuDevice(), nullptr));
    }
    ggml_backend_t backend = cpu.get();
    ggml_backend_cpu_set_n_threads(backend, threads);
    if (configure_cpu) configure_cpu(backend);
    const ggml_backend_sched_ptr scheduler(
        ggml_backend_sched_new(&backend, nullptr, 1, 256, false, true));
    EXPECT_TRUE(ggml_backend_sched_alloc_graph(scheduler.get(), graph_));

    ggml_backend_sched_set_eval_callback(scheduler.get(), callback, callback_data);

    std::vector<ggml_tensor*> work;
    for (int i = 0; i < ggml_graph_n_nodes(graph_); ++i) {
      ggml_tensor* node = ggml_graph_node(graph_, i);
      if (node->view_src != nullptr) continue;
      ggml_backend_buffer_clear(node->buffer, 0xFF);  // what is never written reads as NaN
      work.push_back(node);
    }
    stack_calls = ffn_calls = attention_calls = recordings_made = 0;
    phases_of_regions.clear();
    computed_by_ggml.clear();
    group_sizes.clear();
    experts_calls.clear();
    EXPECT_EQ(ggml_backend_sched_graph_compute(scheduler.get(), graph_), expected_status);
    for (const ggml_tensor* node : work) {
      if (computed_by_ggml.count(node) != 0) {
        ++left;
      } else {
        taken += node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID ||
                 node->op == GGML_OP_GLU;
      }
    }
    if (afterwards) afterwards(scheduler.get(), graph_);
    groups = group_sizes;
    blocks = experts_calls;
    fused = ffn_calls;
    attended = attention_calls;
    const auto* data = static_cast<const float*>(result->data);
    return {data, data + ggml_nelements(result)};
  }

  int threads = 2;
  ggml_backend_ptr cpu;  // started by Run, unless it is given
  std::function<void(ggml_backend_t)> configure_cpu;
  ggml_status expected_status = GGML_STATUS_SUCCESS;
  ggml_backend_sched_eval_callback callback = nullptr;
  void* callback_data = nullptr;

  std::function<void(ggml_backend_sched_t, ggml_cgraph*)> afterwards;

  int taken = 0;     // products and gates that ggml did not compute
  int left = 0;      // nodes of any kind that it did
  int fused = 0;     // FFNs that ran as one call
  int attended = 0;  // sequences of attention
  std::vector<int> groups;
  std::vector<bool> blocks;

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
      buffers_.emplace_back(ggml_backend_dev_buffer_from_host_ptr(CpuDevice(), data, size, size));
    } else {
      buffers_.emplace_back(ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), size));
    }
    ggml_backend_buffer_t buffer = buffers_.back().get();
    ggml_backend_tensor_alloc(buffer, tensor, ggml_backend_buffer_get_base(buffer));
    if (place != Place::kMappedFile) ggml_backend_tensor_set(tensor, bytes, 0, size);
  }

  Place place_;
  Random random_{1};
  ggml_context_ptr context_{ggml_init({1 << 20, nullptr, true})};
  ggml_cgraph* graph_ = ggml_new_graph(context_.get());
  std::vector<std::shared_ptr<void>> mappings_;
  std::vector<ggml_backend_buffer_ptr> buffers_;
};

}  // namespace sluice::test

#endif  // SLUICE_TESTS_GGML_GRAPH_H_
