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

// Whether Sluice can run this node. Declining a product by a weight, a gate or attention goes into
// the Report, with the reason.
bool Takes(const Tensor& op);

// Of a node that it takes: whether that is a product or attention, and no small step.
bool IsLarge(const Tensor& op);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_GRAPH_CLAIMS_H_
