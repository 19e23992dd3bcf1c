// What a graph asks of a MUL_MAT or MUL_MAT_ID through its op_params.
#ifndef SLUICE_INTEGRATIONS_GGML_GRAPH_HINTS_H_
#define SLUICE_INTEGRATIONS_GGML_GRAPH_HINTS_H_

#include "integrations/ggml/host/ggml.h"
#include "sluice/sluice.h"

namespace sluice::ggml {

bool HasHint(const Tensor& matmul);

// Whether the hint is GGML_HINT_SRC0_IS_HADAMARD, which allows an O(n log n) transform instead.
bool IsHadamard(const Tensor& matmul);

// Why Sluice must leave this matmul to ggml, or null if it can do all that is asked.
const char* WhyDeclineHints(const Tensor& matmul);

// Fast, unless that could round the input further than ggml_prec_set_src allows.
sluice_precision AllowedPrecision(const Tensor& matmul);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_GRAPH_HINTS_H_
