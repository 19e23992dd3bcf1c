// These functions stand before the shared libraries' own, to record the calls.

#include "tests/ggml/graph.h"

ggml_status ggml_graph_compute(ggml_cgraph* graph, ggml_cplan* plan) {
  for (int i = 0; i < ggml_graph_n_nodes(graph); ++i) {
    sluice::test::computed_by_ggml.insert(ggml_graph_node(graph, i));
  }
  return SLUICE_ORIGINAL(ggml_graph_compute)(graph, plan);
}

sluice_status sluice_ffn(sluice_context* context, sluice_activation f,
                         const sluice_gate_options* options, const sluice_weights* gate,
                         const sluice_weights* up, const sluice_weights* down,
                         const sluice_matrix* x, const sluice_matrix* out) {
  sluice::test::ffn_calls += sluice::test::Counts(context);
  return SLUICE_ORIGINAL(sluice_ffn)(context, f, options, gate, up, down, x, out);
}

sluice_status sluice_linear_group(sluice_context* context, const sluice_weights* const* weights,
                                  int32_t count, const sluice_matrix* x,
                                  const sluice_matrix* outs) {
  if (sluice::test::Counts(context)) sluice::test::group_sizes.push_back(count);
  return SLUICE_ORIGINAL(sluice_linear_group)(context, weights, count, x, outs);
}

sluice_status sluice_stack_experts(sluice_context* context, sluice_activation f,
                                   const sluice_gate_options* options, const sluice_stack* gate,
                                   const sluice_stack* up, const sluice_stack* down,
                                   const sluice_routing* routing, const sluice_matrix* x,
                                   const sluice_matrix* out) {
  if (sluice::test::Counts(context))
    sluice::test::experts_calls.push_back(routing->weights != nullptr);
  return SLUICE_ORIGINAL(sluice_stack_experts)(context, f, options, gate, up, down, routing, x,
                                               out);
}

sluice_status sluice_stack_linear(sluice_context* context, const sluice_stack* stack,
                                  const sluice_heads* x, const sluice_heads* out) {
  sluice::test::stack_calls += sluice::test::Counts(context);
  return SLUICE_ORIGINAL(sluice_stack_linear)(context, stack, x, out);
}

sluice_status sluice_attention_group(sluice_context* context, int32_t count,
                                     const sluice_attention_options* const* options,
                                     const sluice_heads* q, const sluice_heads* k,
                                     const sluice_heads* v, const sluice_heads* out) {
  if (sluice::test::spoil_attention && sluice::test::Counts(context)) count = -1;
  const sluice_status status =
      SLUICE_ORIGINAL(sluice_attention_group)(context, count, options, q, k, v, out);
  if (!sluice::test::Counts(context)) return status;
  if (status == SLUICE_OK) sluice::test::attention_calls += count;
  sluice::test::attention_threads = sluice_context_threads(context);
  return status;
}

sluice_status sluice_record_begin(sluice_context* context) {
  sluice::test::recordings_made += sluice::test::Counts(context);
  return SLUICE_ORIGINAL(sluice_record_begin)(context);
}

sluice_status sluice_replay(sluice_context* context, const sluice_recording* recording) {
  const sluice_status status = SLUICE_ORIGINAL(sluice_replay)(context, recording);
  if (sluice::test::Counts(context)) {
    sluice::test::phases_of_regions.push_back(sluice_recording_phases(recording));
  }
  return status;
}

// Sluice has every format of today's ggml. So the backend, which asks with an empty matrix, is told
// that it lacks TQ2_0.
sluice_status sluice_weights_create(sluice_context* context, const sluice_matrix* matrix,
                                    const sluice_weights_options* options, sluice_weights** out) {
  if (matrix->dtype == SLUICE_TQ2_0 && matrix->cols == 0) return SLUICE_UNSUPPORTED;
  return SLUICE_ORIGINAL(sluice_weights_create)(context, matrix, options, out);
}
