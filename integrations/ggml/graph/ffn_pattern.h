// Finds the nodes of a graph that make up an FFN, or a block of experts.
//
// These are the forms of llama.cpp's build_ffn and build_moe_ffn. Brackets mark what is optional:
//
//   x ─┬─ gate [+ bias] ─┬─ GLU ─────────────┐
//      └─ up   [+ bias] ─┘                   │
//   x ─── gate and up [+ bias] ─ GLU ────────┼─ down [+ bias] [[× scale] × router's weights,
//   summed] x ─── up [+ bias] ─ activation [squared] ┘
//
// In a block of experts the products are MUL_MAT_IDs and the biases ADD_IDs. Only it has the sum.
#ifndef SLUICE_INTEGRATIONS_GGML_GRAPH_FFN_PATTERN_H_
#define SLUICE_INTEGRATIONS_GGML_GRAPH_FFN_PATTERN_H_

#include <optional>

#include "integrations/ggml/host/ggml.h"
#include "integrations/ggml/run/gates.h"
#include "integrations/ggml/run/weights.h"

namespace sluice::ggml {

struct FfnPattern {
  const Tensor& x() const { return *up.product->src[1]; }
  // [slots, tokens]: the experts that each token goes to. Null in a dense FFN.
  const Tensor* choices() const { return up.product->src[2]; }

  // A factor for each expert's result, or null.
  const Tensor* expert_scales() const {
    return scale_of_slots != nullptr ? scale_of_slots->src[0]->src[0] : nullptr;
  }

  Gating gating{};
  Projection gate;  // its product is null if there is no gate, and up's if the two are merged
  Projection up;
  Projection down;
  // [1, slots, tokens], if the weighted sum is part of the pattern. If not, experts give a row of
  // the result for each slot.
  const Tensor* router_weights = nullptr;
  const Tensor* scale_of_slots = nullptr;  // the GET_ROWS that picks from expert_scales()
  const Tensor* result = nullptr;
  int end = 0;  // the index after the result's
};

// The longest pattern that starts at node `first` and lies before node `limit`. Only views come
// between its nodes, and nothing outside it reads any of them but the result. So one call can
// replace them all, and write only the result.
//
// Whether there is one depends on the graph's structure and weights, and not on the size or layout
// of the batch. The graph need not be allocated yet.
std::optional<FfnPattern> MatchFfn(const Graph& graph, int first, int limit);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_GRAPH_FFN_PATTERN_H_
