// Which of ggml's operations Sluice takes.
#ifndef SLUICE_INTEGRATIONS_GGML_GRAPH_CLAIMS_H_
#define SLUICE_INTEGRATIONS_GGML_GRAPH_CLAIMS_H_

#include <string>

#include "integrations/ggml/host/ggml.h"

namespace sluice::ggml {

// Each WhyDecline function returns its reason, or an empty string to accept.

// Whether Sluice can multiply by weights of this product's format, as its hints ask.
std::string WhyDeclineFormat(const Tensor& product);

// The same, and that it can read this weight. The answer does not depend on the batch.
std::string WhyDeclineWeight(const Tensor& product);

// Whether the stand-in runs this node, if it is a product, a GLU or attention. Declining one of
// those goes into the Report, with the reason.
bool Takes(const Tensor& op);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_GRAPH_CLAIMS_H_
