// Which of ggml's operations Sluice takes.
#ifndef SLUICE_INTEGRATIONS_GGML_CLAIMS_H_
#define SLUICE_INTEGRATIONS_GGML_CLAIMS_H_

#include <ggml.h>

#include <optional>

#include "sluice/sluice.h"

namespace sluice::ggml {

// Tells the Report about a product or a gate that it declines.
bool Claims(const ggml_tensor& op);

// For an operation that only names memory, and computes nothing.
bool IsView(const ggml_tensor& op);

std::optional<sluice_activation> ActivationOf(const ggml_tensor& glu);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_CLAIMS_H_
