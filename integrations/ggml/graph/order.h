// Reorders a graph so that products that share an input are adjacent, and can run as one call.
//
//   Q, norm, RoPE, V, K, norm, RoPE   becomes   Q, V, K, norm, RoPE, norm, RoPE
//
// This must come before ggml-alloc, which reuses memory according to the order of the nodes.
// Running K early in a graph that is already allocated could overwrite a tensor that is still
// needed.
#ifndef SLUICE_INTEGRATIONS_GGML_GRAPH_ORDER_H_
#define SLUICE_INTEGRATIONS_GGML_GRAPH_ORDER_H_

#include "integrations/ggml/host/ggml.h"

namespace sluice::ggml {

// ggml-alloc keeps one plan for all graphs with the same number of nodes. So the new order depends
// only on the graph's structure and weights, and never on the size of the batch.
void GroupProducts(Graph& graph);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_GRAPH_ORDER_H_
