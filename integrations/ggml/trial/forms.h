// A layout can be probed, but a meaning cannot. So before Sluice first takes a form of operation,
// it runs a tiny case of that form beside ggml. If they disagree it says so, and leaves the form to
// ggml. Each answer is kept.
#ifndef SLUICE_INTEGRATIONS_GGML_TRIAL_FORMS_H_
#define SLUICE_INTEGRATIONS_GGML_TRIAL_FORMS_H_

#include "integrations/ggml/graph/ffn_pattern.h"
#include "integrations/ggml/host/ggml.h"

namespace sluice::ggml {

struct StepKind;

// Each takes what Sluice would otherwise accept, and reads no tensor's data.
bool AgreesOnProduct(const Tensor& product);
bool AgreesOnStep(const Tensor& node, const StepKind& kind);
bool AgreesOnAttention(const Tensor& attention);
bool AgreesOnFfn(const FfnPattern& ffn);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_TRIAL_FORMS_H_
