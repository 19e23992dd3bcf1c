// Which of ggml's operations Sluice takes.
#ifndef SLUICE_INTEGRATIONS_GGML_CLAIMS_H_
#define SLUICE_INTEGRATIONS_GGML_CLAIMS_H_

#include <ggml.h>

#include <optional>

#include "sluice/sluice.h"

namespace sluice::ggml {

// supports_op of the device named Sluice. Each matmul, GLU or attention that it declines goes into
// the Report, with the reason.
bool Claims(const ggml_tensor& op);

// The activation of a GLU's gate, if Sluice has it.
std::optional<sluice_activation> ActivationOf(const ggml_tensor& glu);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_CLAIMS_H_
