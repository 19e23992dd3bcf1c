// What programs that are already compiled depend on. Lines here are only ever added.

#include <cstddef>
#include <cstring>
#include <type_traits>

#include "tests/fixture.h"

namespace sluice::test {
namespace {

#define SLUICE_FIELD(Struct, field, Type, offset) \
  static_assert(std::is_same_v<decltype(Struct::field), Type> && offsetof(Struct, field) == offset)

#if SIZE_MAX == UINT64_MAX
static_assert(sizeof(sluice_matrix) == 40);
SLUICE_FIELD(sluice_matrix, data, void*, 0);
SLUICE_FIELD(sluice_matrix, rows, int64_t, 8);
SLUICE_FIELD(sluice_matrix, cols, int64_t, 16);
SLUICE_FIELD(sluice_matrix, row_bytes, int64_t, 24);
SLUICE_FIELD(sluice_matrix, dtype, int32_t, 32);
SLUICE_FIELD(sluice_matrix, memory, int32_t, 36);
SLUICE_FIELD(sluice_context_options, size, size_t, 0);
SLUICE_FIELD(sluice_context_options, backend, const char*, 8);
SLUICE_FIELD(sluice_context_options, threads, int32_t, 16);
SLUICE_FIELD(sluice_context_options, offload_mib, int32_t, 20);
SLUICE_FIELD(sluice_context_options, parallel_for, sluice_parallel_for, 24);
SLUICE_FIELD(sluice_context_options, pool, void*, 32);
SLUICE_FIELD(sluice_gate_options, size, size_t, 0);
SLUICE_FIELD(sluice_gate_options, limit, float, 8);
SLUICE_FIELD(sluice_gate_options, up_offset, float, 12);
SLUICE_FIELD(sluice_softmax_options, size, size_t, 0);
SLUICE_FIELD(sluice_softmax_options, scale, float, 8);
SLUICE_FIELD(sluice_softmax_options, softcap, float, 12);
SLUICE_FIELD(sluice_softmax_options, begin, const int32_t*, 16);
SLUICE_FIELD(sluice_softmax_options, end, const int32_t*, 24);
SLUICE_FIELD(sluice_weights_options, size, size_t, 0);
SLUICE_FIELD(sluice_weights_options, bias, const float*, 8);
SLUICE_FIELD(sluice_weights_options, storage, int32_t, 16);
SLUICE_FIELD(sluice_weights_options, precision, int32_t, 20);
SLUICE_FIELD(sluice_weights_options, transposed, int32_t, 24);
SLUICE_FIELD(sluice_weights_options, interleaved, int32_t, 28);
SLUICE_FIELD(sluice_stack_options, size, size_t, 0);
SLUICE_FIELD(sluice_stack_options, biases, const sluice_matrix*, 8);
SLUICE_FIELD(sluice_stack_options, storage, int32_t, 16);
SLUICE_FIELD(sluice_stack_options, precision, int32_t, 20);
SLUICE_FIELD(sluice_stack_options, transposed, int32_t, 24);
SLUICE_FIELD(sluice_stack_options, interleaved, int32_t, 28);
static_assert(sizeof(sluice_heads) == 56);
SLUICE_FIELD(sluice_heads, data, void*, 0);
SLUICE_FIELD(sluice_heads, tokens, int64_t, 8);
SLUICE_FIELD(sluice_heads, heads, int64_t, 16);
SLUICE_FIELD(sluice_heads, size, int64_t, 24);
SLUICE_FIELD(sluice_heads, token_bytes, int64_t, 32);
SLUICE_FIELD(sluice_heads, head_bytes, int64_t, 40);
SLUICE_FIELD(sluice_heads, dtype, int32_t, 48);
SLUICE_FIELD(sluice_heads, memory, int32_t, 52);
SLUICE_FIELD(sluice_attention_options, size, size_t, 0);
SLUICE_FIELD(sluice_attention_options, scale, float, 8);
SLUICE_FIELD(sluice_attention_options, softcap, float, 12);
SLUICE_FIELD(sluice_attention_options, causal, int32_t, 16);
SLUICE_FIELD(sluice_attention_options, precision, int32_t, 20);
SLUICE_FIELD(sluice_attention_options, begin, const int32_t*, 24);
SLUICE_FIELD(sluice_attention_options, end, const int32_t*, 32);
SLUICE_FIELD(sluice_attention_options, mask, const sluice_matrix*, 40);
SLUICE_FIELD(sluice_attention_options, slopes, const float*, 48);
SLUICE_FIELD(sluice_attention_options, sinks, const float*, 56);
SLUICE_FIELD(sluice_attention_options, keys, const int32_t*, 64);
SLUICE_FIELD(sluice_attention_options, key_count, int64_t, 72);
static_assert(sizeof(sluice_expert) == 24);
SLUICE_FIELD(sluice_expert, gate, const sluice_weights*, 0);
SLUICE_FIELD(sluice_expert, up, const sluice_weights*, 8);
SLUICE_FIELD(sluice_expert, down, const sluice_weights*, 16);
static_assert(sizeof(sluice_routing) == 24);
SLUICE_FIELD(sluice_routing, per_token, int64_t, 0);
SLUICE_FIELD(sluice_routing, experts, const int32_t*, 8);
SLUICE_FIELD(sluice_routing, weights, const float*, 16);
SLUICE_FIELD(sluice_weights_options, borrowed_bias, const float*, 32);
SLUICE_FIELD(sluice_norm_options, size, size_t, 0);
SLUICE_FIELD(sluice_norm_options, weight, const float*, 8);
SLUICE_FIELD(sluice_norm_options, bias, const float*, 16);
SLUICE_FIELD(sluice_norm_options, residual, const sluice_matrix*, 24);
SLUICE_FIELD(sluice_norm_options, sum, const sluice_matrix*, 32);
SLUICE_FIELD(sluice_norm_options, epsilon, double, 40);
SLUICE_FIELD(sluice_angle_options, size, size_t, 0);
SLUICE_FIELD(sluice_angle_options, frequency_factors, const float*, 8);
SLUICE_FIELD(sluice_angle_options, base, float, 16);
SLUICE_FIELD(sluice_angle_options, position_scale, float, 20);
SLUICE_FIELD(sluice_angle_options, magnitude, float, 24);
SLUICE_FIELD(sluice_angle_options, yarn, float, 28);
SLUICE_FIELD(sluice_angle_options, beta_fast, float, 32);
SLUICE_FIELD(sluice_angle_options, beta_slow, float, 36);
SLUICE_FIELD(sluice_angle_options, yarn_context, int32_t, 40);
SLUICE_FIELD(sluice_angle_options, yarn_unrounded, int32_t, 44);
SLUICE_FIELD(sluice_angle_options, sections, int32_t[4], 48);
SLUICE_FIELD(sluice_angle_options, section_order, int32_t, 64);
SLUICE_FIELD(sluice_angle_options, chained, int32_t, 68);
SLUICE_FIELD(sluice_rope_options, size, size_t, 0);
SLUICE_FIELD(sluice_rope_options, slots, const int32_t*, 8);
SLUICE_FIELD(sluice_rope_options, neox, int32_t, 16);
SLUICE_FIELD(sluice_rope_options, first, int32_t, 20);
SLUICE_FIELD(sluice_route_options, size, size_t, 0);
SLUICE_FIELD(sluice_route_options, bias, const float*, 8);
SLUICE_FIELD(sluice_route_options, scoring, int32_t, 16);
SLUICE_FIELD(sluice_route_options, groups, int32_t, 20);
SLUICE_FIELD(sluice_route_options, kept_groups, int32_t, 24);
SLUICE_FIELD(sluice_route_options, group_terms, int32_t, 28);
SLUICE_FIELD(sluice_route_options, renormalise, int32_t, 32);
SLUICE_FIELD(sluice_route_options, scale, float, 36);
SLUICE_FIELD(sluice_states, pool, const sluice_matrix*, 0);
SLUICE_FIELD(sluice_states, initial, const sluice_matrix*, 8);
SLUICE_FIELD(sluice_states, starts, const int32_t*, 16);
SLUICE_FIELD(sluice_states, sources, const int32_t*, 24);
SLUICE_FIELD(sluice_states, destinations, const int32_t*, 32);
SLUICE_FIELD(sluice_states, sequences, int32_t, 40);
SLUICE_FIELD(sluice_states, snapshots, int32_t, 44);
SLUICE_FIELD(sluice_states, snapshot_rows, int32_t, 48);
SLUICE_FIELD(sluice_delta_options, size, size_t, 0);
SLUICE_FIELD(sluice_delta_options, scale, float, 8);
SLUICE_FIELD(sluice_delta_options, normalise, int32_t, 12);
SLUICE_FIELD(sluice_delta_options, epsilon, float, 16);
SLUICE_FIELD(sluice_delta_options, tiled, int32_t, 20);
SLUICE_FIELD(sluice_scan_options, size, size_t, 0);
SLUICE_FIELD(sluice_scan_options, dt_bias, const float*, 8);
SLUICE_FIELD(sluice_scan_options, skip, const float*, 16);
SLUICE_FIELD(sluice_conv_options, size, size_t, 0);
SLUICE_FIELD(sluice_conv_options, bias, const float*, 8);
SLUICE_FIELD(sluice_conv_options, silu, int64_t, 16);
#endif

static_assert(SLUICE_SECTIONS_CONSECUTIVE == 0 && SLUICE_SECTIONS_INTERLEAVED == 1 &&
              SLUICE_SECTIONS_RESTARTING == 2 && SLUICE_SCORE_SOFTMAX == 0 &&
              SLUICE_SCORE_SIGMOID == 1);
static_assert(SLUICE_OK == 0 && SLUICE_INVALID_ARGUMENT == 1 && SLUICE_UNSUPPORTED == 2 &&
              SLUICE_UNAVAILABLE == 3 && SLUICE_OUT_OF_MEMORY == 4 && SLUICE_DEVICE_ERROR == 5);
static_assert(SLUICE_F32 == 0 && SLUICE_F16 == 1 && SLUICE_Q4_0 == 2 && SLUICE_Q5_0 == 6 &&
              SLUICE_Q8_0 == 8 && SLUICE_Q4_K == 12 && SLUICE_Q5_K == 13 && SLUICE_Q6_K == 14 &&
              SLUICE_BF16 == 30);
static_assert(SLUICE_IQ1_S == 19 && SLUICE_IQ1_M == 29 && SLUICE_TQ1_0 == 34 &&
              SLUICE_TQ2_0 == 35 && SLUICE_NVFP4 == 40 && SLUICE_Q1_0 == 41 && SLUICE_Q2_0 == 42 &&
              SLUICE_F8_E4M3 == 43);
static_assert(SLUICE_HOST == 0 && SLUICE_CUDA == 1 && SLUICE_PACK == 0 && SLUICE_BORROW == 1 &&
              SLUICE_PRECISION_FULL == 0 && SLUICE_PRECISION_FAST == 1);
static_assert(SLUICE_TANH == 0 && SLUICE_GELU == 1 && SLUICE_GELU_CDF == 2 &&
              SLUICE_FAST_GELU == 3 && SLUICE_FAST_GELU_CDF == 4 && SLUICE_GELU_ERF == 5 &&
              SLUICE_QUICK_GELU == 6 && SLUICE_SIGMOID == 7 && SLUICE_SILU == 8 &&
              SLUICE_RELU == 9 && SLUICE_RELU2 == 10 && SLUICE_TANH_PRIME == 11);
static_assert(
    std::is_same_v<sluice_parallel_for, void (*)(void*, int32_t, void (*)(void*, int32_t), void*)>);

// tests/build/test_install.py holds the library's exports to this list.
#define SLUICE_FUNCTION(name, ...) static_assert(std::is_same_v<decltype(name), __VA_ARGS__>)
namespace frozen {
using C = sluice_context*;
using M = const sluice_matrix*;
using W = const sluice_weights*;
SLUICE_FUNCTION(sluice_last_error, const char*());
SLUICE_FUNCTION(sluice_version, const char*());
SLUICE_FUNCTION(sluice_backend_count, size_t());
SLUICE_FUNCTION(sluice_backend_name, const char*(size_t));
SLUICE_FUNCTION(sluice_context_create, int32_t(const sluice_context_options*, C*));
SLUICE_FUNCTION(sluice_context_destroy, void(C));
SLUICE_FUNCTION(sluice_context_backend, const char*(const sluice_context*));
SLUICE_FUNCTION(sluice_context_threads, int32_t(const sluice_context*));
SLUICE_FUNCTION(sluice_context_reserve, int32_t(C, int64_t, int64_t));
SLUICE_FUNCTION(sluice_context_set_stream, int32_t(C, void*));
SLUICE_FUNCTION(sluice_activate, int32_t(C, int32_t, M, M));
SLUICE_FUNCTION(sluice_gate, int32_t(C, int32_t, const sluice_gate_options*, M, M, M));
SLUICE_FUNCTION(sluice_softmax, int32_t(C, const sluice_softmax_options*, M, M));
SLUICE_FUNCTION(sluice_weights_create,
                int32_t(C, M, const sluice_weights_options*, sluice_weights**));
SLUICE_FUNCTION(sluice_weights_destroy, void(sluice_weights*));
SLUICE_FUNCTION(sluice_weights_backend, const char*(W));
SLUICE_FUNCTION(sluice_weights_read, int32_t(W, M));
SLUICE_FUNCTION(sluice_linear, int32_t(C, W, M, M));
SLUICE_FUNCTION(sluice_ffn, int32_t(C, int32_t, const sluice_gate_options*, W, W, W, M, M));
SLUICE_FUNCTION(sluice_context_warning, const char*(const sluice_context*));
SLUICE_FUNCTION(sluice_convert, int32_t(C, M, M));
SLUICE_FUNCTION(sluice_context_release_stream, int32_t(C));
using H = const sluice_heads*;
SLUICE_FUNCTION(sluice_attention, int32_t(C, const sluice_attention_options*, H, H, H, H));
SLUICE_FUNCTION(sluice_context_reserve_attention, int32_t(C, int64_t, int64_t));
SLUICE_FUNCTION(sluice_weights_slice, int32_t(W, int64_t, int64_t, const float*, sluice_weights**));
SLUICE_FUNCTION(sluice_linear_group, int32_t(C, const W*, int32_t, M, M));
SLUICE_FUNCTION(sluice_experts,
                int32_t(C, int32_t, const sluice_gate_options*, const sluice_expert*, int32_t,
                        const sluice_routing*, M, M));
using S = const sluice_stack*;
SLUICE_FUNCTION(sluice_stack_create,
                int32_t(C, M, int32_t, int64_t, const sluice_stack_options*, sluice_stack**));
SLUICE_FUNCTION(sluice_stack_destroy, void(sluice_stack*));
SLUICE_FUNCTION(sluice_stack_read, int32_t(S, int32_t, M));
SLUICE_FUNCTION(sluice_stack_linear, int32_t(C, S, H, H));
SLUICE_FUNCTION(sluice_stack_experts, int32_t(C, int32_t, const sluice_gate_options*, S, S, S,
                                              const sluice_routing*, M, M));
SLUICE_FUNCTION(sluice_gather, int32_t(C, M, const int32_t*, M));
SLUICE_FUNCTION(sluice_scatter, int32_t(C, M, const int32_t*, M));
SLUICE_FUNCTION(sluice_rms_norm, int32_t(C, const sluice_norm_options*, M, M));
SLUICE_FUNCTION(sluice_layer_norm, int32_t(C, const sluice_norm_options*, M, M));
SLUICE_FUNCTION(sluice_add, int32_t(C, M, M, M));
SLUICE_FUNCTION(sluice_scale, int32_t(C, float, float, M, M));
SLUICE_FUNCTION(sluice_rope_angles, int32_t(C, const sluice_angle_options*, const int32_t*, M));
SLUICE_FUNCTION(sluice_rope, int32_t(C, const sluice_rope_options*, M, H, H));
using Vectors = const sluice_heads*;
SLUICE_FUNCTION(sluice_delta_rule, int32_t(C, const sluice_delta_options*, const sluice_states*,
                                           Vectors, Vectors, Vectors, Vectors, M, Vectors));
SLUICE_FUNCTION(sluice_selective_scan, int32_t(C, const sluice_scan_options*, const sluice_states*,
                                               Vectors, M, M, Vectors, Vectors, Vectors));
SLUICE_FUNCTION(sluice_causal_conv,
                int32_t(C, const sluice_conv_options*, const sluice_states*, M, M, M));
SLUICE_FUNCTION(sluice_route,
                int32_t(C, const sluice_route_options*, M, int64_t, int32_t*, float*));
SLUICE_FUNCTION(sluice_attention_group,
                int32_t(C, int32_t, const sluice_attention_options* const*, H, H, H, H));
SLUICE_FUNCTION(sluice_record_begin, int32_t(C));
SLUICE_FUNCTION(sluice_record_end, int32_t(C, sluice_recording**));
SLUICE_FUNCTION(sluice_replay, int32_t(C, const sluice_recording*));
SLUICE_FUNCTION(sluice_recording_phases, int64_t(const sluice_recording*));
SLUICE_FUNCTION(sluice_row_bytes, int64_t(sluice_dtype, int64_t));
SLUICE_FUNCTION(sluice_recording_destroy, void(sluice_recording*));
SLUICE_FUNCTION(sluice_run_tasks, int32_t(C, int32_t, sluice_task, void*));
}  // namespace frozen

TEST(Interface, TakesTheFirstReleasesWeightsOptions) {
  const float bias[] = {10, 20};
  struct {
    size_t size;
    const float* bias;
    int32_t storage;
    int32_t precision;
  } const older = {sizeof(older), bias, SLUICE_BORROW, SLUICE_PRECISION_FULL};
  const Values memory(SLUICE_F32, 1, sizeof(older) / 4);  // ends at a guard page
  std::memcpy(memory.Row(0), &older, sizeof(older));

  Context context("cpu");
  float values[] = {1, 2, 3, 4}, x[] = {1, 100}, out[2];
  const sluice_matrix matrix = View(values, 2, 2), in = View(x, 1, 2), result = View(out, 1, 2);
  sluice_weights* weights = nullptr;
  Check(sluice_weights_create(context.get(), &matrix,
                              reinterpret_cast<const sluice_weights_options*>(memory.Row(0)),
                              &weights));
  Check(sluice_linear(context.get(), weights, &in, &result));
  sluice_weights_destroy(weights);
  EXPECT_EQ(out[0], 211);
  EXPECT_EQ(out[1], 423);
}

}  // namespace
}  // namespace sluice::test
