// Which of ggml's operations Sluice takes.
#ifndef SLUICE_INTEGRATIONS_GGML_CLAIMS_H_
#define SLUICE_INTEGRATIONS_GGML_CLAIMS_H_

#include <ggml.h>

#include <optional>

#include "sluice/sluice.h"

namespace sluice::ggml {

// ggml's supports_op. Each matmul or GLU that it declines goes into the Report, with the reason.
bool Claims(const ggml_tensor& op);

// Whether the operation only reinterprets memory, and computes nothing.
bool IsView(const ggml_tensor& op);

// The activation of a GLU's gate, if Sluice has it.
std::optional<sluice_activation> ActivationOf(const ggml_tensor& glu);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_CLAIMS_H_
