// What a graph asks of a MUL_MAT or MUL_MAT_ID through its op_params.
#ifndef SLUICE_INTEGRATIONS_GGML_HINTS_H_
#define SLUICE_INTEGRATIONS_GGML_HINTS_H_

#include <ggml.h>

#include "sluice/sluice.h"

namespace sluice::ggml {

// Why Sluice must leave this matmul to ggml, or null if it can do all that is asked.
const char* WhyDeclineHints(const ggml_tensor& matmul);

// Fast, unless that could round the input further than ggml_prec_set_src allows.
sluice_precision AllowedPrecision(const ggml_tensor& matmul);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_HINTS_H_
