// Which weights ggml may repack into a layout of its own, where Sluice cannot read them.
//
// A loader places each weight by a probe. It puts the weight in an empty buffer of each type in
// turn, and asks whether the CPU device could multiply by it there. If the device declines its
// repacking types, the weight stays in the file's layout, and in a mapped file it is not copied at
// all.
#ifndef SLUICE_INTEGRATIONS_GGML_REPACKING_H_
#define SLUICE_INTEGRATIONS_GGML_REPACKING_H_

#include <ggml-backend.h>

namespace sluice::ggml {

// Whether the CPU device should decline `op`, which ggml's own code supports. That is so only for a
// probe. The scheduler asks about weights that are repacked already, and aborts if nobody takes
// them.
bool RefusesRepacking(ggml_backend_dev_t cpu, const ggml_tensor& op);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_REPACKING_H_
