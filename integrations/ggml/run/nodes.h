// Records the nodes that claims.h takes.
#ifndef SLUICE_INTEGRATIONS_GGML_RUN_NODES_H_
#define SLUICE_INTEGRATIONS_GGML_RUN_NODES_H_

#include "integrations/ggml/run/recorder.h"

namespace sluice::ggml {

// Records node `first`, with as many of those after it and before `limit` as one call can cover.
// Returns the index of the first node left. Throws Error if the library refuses.
int RecordFrom(Recorder& recorder, const Graph& graph, int first, int limit);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_RUN_NODES_H_
