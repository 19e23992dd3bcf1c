// The graph that llama.cpp builds, on ggml's CPU backend.

#include "bench/ffn/model.h"

#ifndef SLUICE_HAVE_GGML
namespace sluice::bench {
std::unique_ptr<Model> GgmlModel(const Source& /*source*/, GgmlLayout /*layout*/) {
  return nullptr;
}
std::string DescribeGgml() { return "no ggml"; }
}  // namespace sluice::bench
#else

#include <ggml-cpp.h>
#include <ggml-cpu.h>
#include <sys/mman.h>

#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <vector>

#include "bench/bench.h"

namespace sluice::bench {
namespace {

using test::Values;

template <class Function>
Function CpuFunction(const char* name) {
  return reinterpret_cast<Function>(
      ggml_backend_reg_get_proc_address(ggml_backend_cpu_reg(), name));
}

// Null if this ggml, or this CPU, has no such kind of buffer.
ggml_backend_buffer_type_t BuffersFor(GgmlLayout layout) {
  if (layout == GgmlLayout::kPlain) return ggml_backend_cpu_buffer_type();
  const char* name = layout == GgmlLayout::kAmx ? "AMX" : "CPU_REPACK";
  const auto extra =
      CpuFunction<ggml_backend_dev_get_extra_bufts_t>("ggml_backend_dev_get_extra_bufts");
  for (auto* type = extra(ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0)); *type; ++type) {
    if (std::strcmp(ggml_backend_buft_name(*type), name) == 0) return *type;
  }
  if (layout == GgmlLayout::kAmx) return nullptr;
  throw std::runtime_error("this ggml was built without repacking");
}

class OnGgml final : public Model {
 public:
  OnGgml(const Source& source, ggml_backend_buffer_type_t type)
      : tensors_(ggml_init({3 * source.layers * ggml_tensor_overhead(), nullptr, true})) {
    for (size_t layer = 0; layer < source.layers; ++layer) {
      for (const Values* matrix : {&source.gate, &source.up, &source.down}) {
        weights_.push_back(NewTensor(tensors_.get(), *matrix));
      }
    }
    buffer_.reset(ggml_backend_alloc_ctx_tensors_from_buft(tensors_.get(), type));
    // Huge pages, as Sluice's weights have.
    auto* base = static_cast<char*>(ggml_backend_buffer_get_base(buffer_.get()));
    madvise(base - reinterpret_cast<uintptr_t>(base) % 4096,
            ggml_backend_buffer_get_size(buffer_.get()), MADV_HUGEPAGE);
  }

  // llama.cpp asks the same before it chooses a kind of buffer for a weight.
  bool Supported() const {
    const ggml_context_ptr context(ggml_init({2 * ggml_tensor_overhead(), nullptr, true}));
    ggml_tensor* x = ggml_new_tensor_2d(context.get(), GGML_TYPE_F32, weights_[0]->ne[0], 512);
    return ggml_backend_dev_supports_op(ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0),
                                        ggml_mul_mat(context.get(), weights_[0], x));
  }

  void Load(const Source& source) {
    const Values* matrices[] = {&source.gate, &source.up, &source.down};
    for (size_t i = 0; i < weights_.size(); ++i) {
      if (i < 3) {
        ggml_backend_tensor_set(weights_[i], matrices[i]->Row(0), 0, ggml_nbytes(weights_[i]));
      } else {
        std::memcpy(weights_[i]->data, weights_[i % 3]->data,
                    ggml_backend_buffer_get_alloc_size(buffer_.get(), weights_[i]));
      }
    }
  }

  // The graph, its plan and its threads are made once, and only the weights change.
  std::function<void()> Prepare(const Values& x, const Values& out) override {
    const size_t hidden_bytes = sizeof(float) * x.rows() * weights_[0]->ne[1];
    graph_memory_.reset(ggml_init({3 * hidden_bytes + (1 << 20), nullptr, false}));
    ggml_context* context = graph_memory_.get();
    ggml_set_no_alloc(context, true);
    ggml_tensor* in = NewTensor(context, x);
    in->data = x.Row(0);
    ggml_set_no_alloc(context, false);
    ggml_tensor* gate = ggml_mul_mat(context, weights_[0], in);
    ggml_tensor* up = ggml_mul_mat(context, weights_[1], in);
    ggml_tensor* hidden = ggml_swiglu_split(context, gate, up);
    ggml_set_no_alloc(context, true);
    ggml_tensor* down = ggml_mul_mat(context, weights_[2], hidden);
    down->data = out.Row(0);
    ggml_cgraph* graph = ggml_new_graph(context);
    ggml_build_forward_expand(graph, down);

    static ggml_threadpool_params threads = ggml_threadpool_params_default(AllThreads().threads());
    static ggml_threadpool* pool = ggml_threadpool_new(&threads);
    ggml_cplan plan = ggml_graph_plan(graph, threads.n_threads, pool);
    work_.resize(plan.work_size);
    plan.work_data = work_.data();
    return [=]() mutable {
      for (ggml_tensor* product : {gate, up, down}) {
        product->src[0] = weights_[next_++ % weights_.size()];
      }
      ggml_graph_compute(graph, &plan);
    };
  }

 private:
  static ggml_tensor* NewTensor(ggml_context* context, const Values& like) {
    return ggml_new_tensor_2d(context, static_cast<ggml_type>(like.dtype()), like.cols(),
                              like.rows());
  }

  ggml_context_ptr tensors_;
  ggml_backend_buffer_ptr buffer_;
  std::vector<ggml_tensor*> weights_;
  ggml_context_ptr graph_memory_;
  std::vector<uint8_t> work_;
  size_t next_ = 0;
};

}  // namespace

std::unique_ptr<Model> GgmlModel(const Source& source, GgmlLayout layout) {
  ggml_log_set([](ggml_log_level /*level*/, const char* /*text*/, void* /*data*/) {}, nullptr);
  ggml_cpu_init();
  const ggml_backend_buffer_type_t type = BuffersFor(layout);
  if (type == nullptr) return nullptr;
  auto model = std::make_unique<OnGgml>(source, type);
  if (!model->Supported()) return nullptr;
  model->Load(source);
  return model;
}

std::string DescribeGgml() {
  std::string text = std::string("ggml ") + ggml_version() + " with";
  const auto features = CpuFunction<ggml_backend_get_features_t>("ggml_backend_get_features");
  for (const auto* feature = features(ggml_backend_cpu_reg()); feature->name; ++feature) {
    text.append(" ") += feature->name;
  }
  return text;
}

}  // namespace sluice::bench

#endif
