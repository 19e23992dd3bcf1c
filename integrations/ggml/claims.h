// Which of ggml's operations Sluice takes.
#ifndef SLUICE_INTEGRATIONS_GGML_CLAIMS_H_
#define SLUICE_INTEGRATIONS_GGML_CLAIMS_H_

#include <ggml.h>

#include <string>

namespace sluice::ggml {

// Each WhyDecline function returns its reason, or an empty string to accept.

// Whether Sluice can multiply by a product's weight, as its hints ask. The answer does not depend
// on the batch.
std::string WhyDeclineWeight(const ggml_tensor& product);

// Whether Sluice can read this operand of a product or a GLU.
std::string WhyDeclineInput(const ggml_tensor& input);

// Whether the stand-in runs this node, if it is a product or a GLU. Declining one of those goes
// into the Report, with the reason.
bool StandInTakes(const ggml_tensor& op);

// supports_op of the device named Sluice. Each product, GLU or attention that it declines goes into
// the Report, with the reason.
bool Claims(const ggml_tensor& op);

// supports_op of a backend of that device that has a stand-in beside it. It leaves a model's
// products and GLUs to the stand-in, which sees the nodes between them too.
bool ClaimsBesideStandIn(const ggml_tensor& op);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_CLAIMS_H_
