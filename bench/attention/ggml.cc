// FLASH_ATTN_EXT on ggml's CPU backend, at its default precision.

#include "bench/attention/problem.h"

#ifndef SLUICE_HAVE_GGML
namespace sluice::bench {
std::function<void()> OnGgml(const Problem& /*problem*/, bool /*head_major*/) { return {}; }
}  // namespace sluice::bench
#else

#include <ggml-cpu.h>

#include <cmath>
#include <memory>
#include <stdexcept>
#include <vector>

#include "bench/bench.h"

namespace sluice::bench {

// The graph, its plan and its threads are made once, and only the cache changes.
std::function<void()> OnGgml(const Problem& problem, bool head_major) {
  ggml_cpu_init();
  const std::shared_ptr<ggml_context> memory(ggml_init({1 << 20, nullptr, true}), ggml_free);
  ggml_context* context = memory.get();
  const auto heads = [&](sluice_dtype dtype, int64_t tokens, int64_t count, bool by_head) {
    const auto type = static_cast<ggml_type>(dtype);
    ggml_tensor* tensor = ggml_new_tensor_3d(context, type, problem.size, tokens, count);
    if (!by_head) {  // as llama.cpp's permuted views are
      tensor->nb[2] = tensor->nb[1];
      tensor->nb[1] *= count;
    }
    return tensor;
  };
  ggml_tensor* q = heads(SLUICE_F32, problem.queries, kHeads, false);
  ggml_tensor* k = heads(problem.dtype, problem.keys, kKeyHeads, head_major);
  ggml_tensor* v = heads(problem.dtype, problem.keys, kKeyHeads, head_major);
  ggml_tensor* mask = nullptr;
  if (problem.window) {
    mask = ggml_new_tensor_2d(context, GGML_TYPE_F16, problem.keys, problem.queries);
    mask->data = problem.mask.Row(0);
  }
  const float scale = 1 / std::sqrt(static_cast<float>(problem.size));
  ggml_tensor* out = ggml_flash_attn_ext(context, q, k, v, mask, scale, 0, 0);
  q->data = problem.q.Row(0);
  out->data = problem.out.Row(0);
  ggml_cgraph* graph = ggml_new_graph(context);
  ggml_build_forward_expand(graph, out);

  static ggml_threadpool_params threads = ggml_threadpool_params_default(AllThreads().threads());
  static ggml_threadpool* pool = ggml_threadpool_new(&threads);
  ggml_cplan plan = ggml_graph_plan(graph, threads.n_threads, pool);
  return
      [&problem, memory, k, v, graph, plan, work = std::vector<uint8_t>(plan.work_size)]() mutable {
        uint8_t* cache = problem.NextCache();
        k->data = cache;
        v->data = cache + problem.CacheBytes();
        plan.work_data = work.data();
        if (ggml_graph_compute(graph, &plan) != GGML_STATUS_SUCCESS)
          throw std::runtime_error("ggml failed");
      };
}

}  // namespace sluice::bench

#endif
