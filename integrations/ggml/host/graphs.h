// The private parts of a graph, for which ggml exports no functions.
#ifndef SLUICE_INTEGRATIONS_GGML_HOST_GRAPHS_H_
#define SLUICE_INTEGRATIONS_GGML_HOST_GRAPHS_H_

#include "integrations/ggml/host/ggml.h"
#include "integrations/ggml/host/slots.h"

namespace sluice::ggml {

// Has ggml build a graph, and reads it back. Throws if the list of nodes is not where Graph has it.
// Returns whether UseCount works.
bool CheckGraphs();

// Whether a graph is long enough to have a uid. scheduler.h checks what that field means.
bool HasRoomForUid();

// How many nodes of the whole graph read this one. Negative if that is unknown.
int UseCount(const Graph& graph, const Tensor& node);

// Calls `compute` on a view of nodes [first, end).
Status ComputeView(ComputeFunction compute, Backend* backend, const Graph& graph, int first,
                   int end);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_HOST_GRAPHS_H_
