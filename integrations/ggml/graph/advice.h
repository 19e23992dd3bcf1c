// Tells the user of a format, a cache type or a flag that costs most of Sluice's gain.
#ifndef SLUICE_INTEGRATIONS_GGML_GRAPH_ADVICE_H_
#define SLUICE_INTEGRATIONS_GGML_GRAPH_ADVICE_H_

#include "integrations/ggml/host/ggml.h"

namespace sluice::ggml {

// Warns of each such thing in a graph that is about to run, unless it has done so before.
void AdviseOn(const Graph& graph);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_GRAPH_ADVICE_H_
