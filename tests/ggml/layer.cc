// A program on ggml alone, for test_other_ggmls.py. It runs attention and an FFN through the
// scheduler, as llama.cpp would, and prints the results.

#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml.h>

#include <cstdio>
#include <random>
#include <vector>

int main() {
  constexpr int kWidth = 64, kTokens = 5;
  ggml_backend_t cpu = ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr);
  ggml_context* weights = ggml_init({1 << 20, nullptr, true});
  const auto matrix = [&](ggml_type type) {
    return ggml_new_tensor_2d(weights, type, kWidth, kWidth);
  };
  ggml_tensor *x = ggml_new_tensor_2d(weights, GGML_TYPE_F32, kWidth, kTokens),
              *down = matrix(GGML_TYPE_F32);
  ggml_tensor *gate = matrix(GGML_TYPE_F16), *up = matrix(GGML_TYPE_F16);
  ggml_tensor *q = matrix(GGML_TYPE_F32), *k = matrix(GGML_TYPE_F32), *v = matrix(GGML_TYPE_F32);
  ggml_backend_buffer_set_usage(ggml_backend_alloc_ctx_tensors(weights, cpu),
                                GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
  std::minstd_rand random;  // NOLINT(cert-msc51-cpp)
  for (ggml_tensor* t : {x, down, gate, up, q, k, v}) {
    std::vector<float> values(ggml_nelements(t));
    for (float& value : values) value = std::normal_distribution<float>(0, 0.25f)(random);
    ggml_quantize_chunk(t->type, values.data(), t->data, 0, t->ne[1], kWidth, nullptr);
  }

  ggml_context* c = ggml_init({1 << 20, nullptr, true});
  const auto project = [&](ggml_tensor* by) { return ggml_scale(c, ggml_mul_mat(c, by, x), 2); };
  ggml_tensor* y = ggml_flash_attn_ext(c, project(q), project(k), project(v), nullptr, 0.1f, 0, 0);
  y = ggml_reshape_2d(c, y, kWidth, kTokens);
  y = ggml_swiglu_split(c, ggml_mul_mat(c, gate, y), ggml_mul_mat(c, up, y));
  y = ggml_mul_mat(c, down, y);
  ggml_set_output(y);
  ggml_cgraph* graph = ggml_new_graph(c);
  ggml_build_forward_expand(graph, y);
  ggml_backend_sched_t scheduler = ggml_backend_sched_new(&cpu, nullptr, 1, 64, false, false);
  if (ggml_backend_sched_graph_compute(scheduler, graph) != GGML_STATUS_SUCCESS) return 1;
  for (int i = 0; i < kWidth * kTokens; ++i) std::printf("%g\n", static_cast<float*>(y->data)[i]);
}
