// Which weights ggml may repack into a layout of its own, where Sluice cannot read them.
//
// A loader places each weight by a probe. It puts the weight in an empty buffer of each type in
// turn, and asks whether the CPU device could multiply by it there. If the device declines its
// repacking types, the weight stays in the file's layout, and in a mapped file it is not copied at
// all.
#ifndef SLUICE_INTEGRATIONS_GGML_ATTACH_REPACKING_H_
#define SLUICE_INTEGRATIONS_GGML_ATTACH_REPACKING_H_

#include "integrations/ggml/host/ggml.h"

namespace sluice::ggml {

// Only a probe may be refused. The scheduler also asks about weights that are repacked already, and
// aborts if nobody takes them.
bool IsProbeOfRepacking(const Tensor& op);

// Whether the CPU device should decline a probe that ggml's own code supports.
bool RefusesRepacking(const Tensor& probe);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_ATTACH_REPACKING_H_
