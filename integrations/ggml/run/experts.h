// Records products by experts: a whole block as one call, or a MUL_MAT_ID on its own.
//
// Each token has a list of slots, and each slot names an expert. The work here grows with the
// slots, and not with the number of experts that exist.
#ifndef SLUICE_INTEGRATIONS_GGML_RUN_EXPERTS_H_
#define SLUICE_INTEGRATIONS_GGML_RUN_EXPERTS_H_

#include "integrations/ggml/graph/ffn_pattern.h"
#include "integrations/ggml/run/recorder.h"

namespace sluice::ggml {

void RecordBlockOfExperts(Recorder& recorder, const FfnPattern& block);
void RecordProductByExperts(Recorder& recorder, const Tensor& product);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_RUN_EXPERTS_H_
