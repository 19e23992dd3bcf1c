// The graph of llama.cpp's build_moe_ffn after its router, on ggml's CPU backend.

#include "bench/experts/problem.h"

#ifndef SLUICE_HAVE_GGML
namespace sluice::bench {
ExpertLayer ExpertsOnGgml(const ExpertSource& /*source*/, bool /*repack*/) { return {}; }
}  // namespace sluice::bench
#else

#include <ggml-alloc.h>
#include <ggml-cpp.h>
#include <ggml-cpu.h>
#include <sys/mman.h>

#include <cstring>
#include <map>
#include <memory>
#include <stdexcept>
#include <vector>

#include "bench/bench.h"

namespace sluice::bench {
namespace {

ggml_backend_dev_t CpuDevice() { return ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0); }

ggml_backend_buffer_type_t RepackingBuffers() {
  const auto extra =
      reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(ggml_backend_reg_get_proc_address(
          ggml_backend_cpu_reg(), "ggml_backend_dev_get_extra_bufts"));
  for (auto* type = extra(CpuDevice()); *type != nullptr; ++type) {
    if (std::strcmp(ggml_backend_buft_name(*type), "CPU_REPACK") == 0) return *type;
  }
  throw std::runtime_error("this ggml was built without repacking");
}

class GgmlExperts {
 public:
  GgmlExperts(const ExpertShape& shape, ggml_backend_buffer_type_t buffers) : shape_(shape) {
    const auto stack = [&](int64_t inputs, int64_t outputs) {
      return ggml_new_tensor_3d(tensors_.get(), static_cast<ggml_type>(shape.dtype), inputs,
                                outputs, shape.experts);
    };
    gate_ = stack(shape.width, shape.hidden);
    up_ = stack(shape.width, shape.hidden);
    down_ = stack(shape.hidden, shape.width);
    buffer_.reset(ggml_backend_alloc_ctx_tensors_from_buft(tensors_.get(), buffers));
    if (buffer_ == nullptr) throw std::bad_alloc();
  }

  // llama.cpp asks the same before it chooses a kind of buffer for a weight.
  bool Supported() const {
    ggml_context* c = tensors_.get();
    ggml_tensor* x = ggml_new_tensor_3d(c, GGML_TYPE_F32, shape_.width, shape_.per_token, 512);
    ggml_tensor* ids = ggml_new_tensor_2d(c, GGML_TYPE_I32, shape_.per_token, 512);
    return ggml_backend_dev_supports_op(CpuDevice(), ggml_mul_mat_id(c, up_, x, ids));
  }

  void Load(const ExpertSource& source) {
    // Huge pages, as Sluice's packed weights have.
    auto* base = static_cast<char*>(ggml_backend_buffer_get_base(buffer_.get()));
    madvise(base - reinterpret_cast<uintptr_t>(base) % 4096,
            ggml_backend_buffer_get_size(buffer_.get()), MADV_HUGEPAGE);
    ggml_backend_tensor_set(gate_, source.gate.Row(0), 0, ggml_nbytes(gate_));
    ggml_backend_tensor_set(up_, source.up.Row(0), 0, ggml_nbytes(up_));
    ggml_backend_tensor_set(down_, source.down.Row(0), 0, ggml_nbytes(down_));
  }

  void Run(Batch& batch) {
    Graph& graph = graphs_[&batch];
    if (graph.nodes == nullptr) Build(batch, graph);
    graph.ids->data = const_cast<int32_t*>(batch.NextRouting());
    if (ggml_graph_compute(graph.nodes, &graph.plan) != GGML_STATUS_SUCCESS) {
      throw std::runtime_error("ggml failed");
    }
  }

 private:
  // Made once for each batch. Only the routing changes.
  struct Graph {
    ggml_cgraph* nodes = nullptr;
    ggml_tensor* ids = nullptr;
    ggml_gallocr_ptr memory;
    ggml_cplan plan{};
    std::vector<uint8_t> work;
  };

  void Build(Batch& batch, Graph& graph) const {
    ggml_context* c = tensors_.get();
    const int64_t tokens = batch.x.rows();
    ggml_tensor* x = ggml_new_tensor_3d(c, GGML_TYPE_F32, shape_.width, 1, tokens);
    ggml_tensor* weights = ggml_new_tensor_3d(c, GGML_TYPE_F32, 1, shape_.per_token, tokens);
    graph.ids = ggml_new_tensor_2d(c, GGML_TYPE_I32, shape_.per_token, tokens);
    x->data = batch.x.Row(0);
    weights->data = batch.weights.data();
    graph.ids->data = const_cast<int32_t*>(batch.NextRouting());

    ggml_tensor* hidden = ggml_swiglu_split(c, ggml_mul_mat_id(c, gate_, x, graph.ids),
                                            ggml_mul_mat_id(c, up_, x, graph.ids));
    ggml_tensor* results = ggml_mul(c, ggml_mul_mat_id(c, down_, hidden, graph.ids), weights);
    ggml_tensor* sum = nullptr;
    for (int64_t j = 0; j < shape_.per_token; ++j) {
      ggml_tensor* slot =
          ggml_view_2d(c, results, shape_.width, tokens, results->nb[2], j * results->nb[1]);
      sum = j == 0 ? slot : ggml_add(c, sum, slot);
    }
    graph.nodes = ggml_new_graph(c);
    ggml_build_forward_expand(graph.nodes, sum);
    graph.memory.reset(ggml_gallocr_new(ggml_backend_cpu_buffer_type()));
    if (!ggml_gallocr_alloc_graph(graph.memory.get(), graph.nodes)) throw std::bad_alloc();

    static ggml_threadpool_params threads = ggml_threadpool_params_default(AllThreads().threads());
    static ggml_threadpool* pool = ggml_threadpool_new(&threads);
    graph.plan = ggml_graph_plan(graph.nodes, threads.n_threads, pool);
    graph.work.resize(graph.plan.work_size);
    graph.plan.work_data = graph.work.data();
  }

  ExpertShape shape_;
  ggml_context_ptr tensors_{ggml_init({size_t{4} << 20, nullptr, true})};
  ggml_backend_buffer_ptr buffer_;
  ggml_tensor* gate_;
  ggml_tensor* up_;
  ggml_tensor* down_;
  std::map<const Batch*, Graph> graphs_;
};

}  // namespace

ExpertLayer ExpertsOnGgml(const ExpertSource& source, bool repack) {
  ggml_log_set([](ggml_log_level /*level*/, const char* /*text*/, void* /*data*/) {}, nullptr);
  ggml_cpu_init();
  const auto model = std::make_shared<GgmlExperts>(
      source, repack ? RepackingBuffers() : ggml_backend_cpu_buffer_type());
  if (!model->Supported()) return {};
  model->Load(source);
  return [model](Batch& batch) { model->Run(batch); };
}

}  // namespace sluice::bench

#endif
