// Runs MUL_MATs: one, or a group that shares an input.
#ifndef SLUICE_INTEGRATIONS_GGML_RUN_PRODUCTS_H_
#define SLUICE_INTEGRATIONS_GGML_RUN_PRODUCTS_H_

#include <cstdint>
#include <vector>

#include "integrations/ggml/host/ggml.h"
#include "sluice/sluice.hpp"

namespace sluice::ggml {

// Whether one sluice_linear can do this: a MUL_MAT of one weight matrix and evenly spaced rows.
bool IsSingleMatmul(const Tensor& op);

// If there are several, each must be a single matmul, and all must have the same input.
void RunMatmuls(Context& context, const std::vector<const Tensor*>& products);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_RUN_PRODUCTS_H_
