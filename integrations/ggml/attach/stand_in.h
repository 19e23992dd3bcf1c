// Stands in for ggml's CPU device. A device of Sluice's own could not do as much:
//
// - llama.cpp turns flash attention off unless it runs on the same device as its layer.
// - It would not see the norms, RoPE and adds between the products, to group and fuse across them.
// - llama.cpp offloads prompts to a GPU only from the CPU device, and pipelines GPUs only if there
//   is no accelerator.
//
// So Sluice replaces two functions of the CPU device. One starts a backend. Each new backend
// runs what it can on Sluice, and hands the nodes in between to ggml's own code.
// The other says what the device supports: see repacking.h.
//
// The device itself stays registered, where a second device could have taken its place. A loaded
// model keeps the address of its layers' device, and would lose flash attention to a replacement.
// In a GGML_BACKEND_DL build, unregistering it would also close the stock backend's library.
#ifndef SLUICE_INTEGRATIONS_GGML_ATTACH_STAND_IN_H_
#define SLUICE_INTEGRATIONS_GGML_ATTACH_STAND_IN_H_

#include "integrations/ggml/host/ggml.h"

namespace sluice::ggml {

// The name of Sluice's entry in ggml's registry.
inline constexpr const char* kName = "Sluice";

// Makes the device of host/cpu.h start stand-ins, for as long as Sluice is registered.
void StandInForCpu();

// Whether that has been done for this device.
bool StandsInFor(Device* cpu);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_ATTACH_STAND_IN_H_
