// Stands in for ggml's CPU device. A device of Sluice's own could not do as much:
//
// - llama.cpp turns flash attention off unless it runs on the same device as its layer.
// - It would not see the norms, RoPE and adds between the products, to group and fuse across them.
// - llama.cpp offloads prompts to a GPU only from the CPU device, and pipelines GPUs only if there
//   is no accelerator.
//
// So Sluice replaces two functions of the CPU device. One starts a backend. Each new backend wraps
// a stock one: it runs products, gates and attention on Sluice, and hands the nodes in between to
// the stock backend. The other says what the device supports: see repacking.h.
//
// The device itself stays registered, where a second device could have taken its place. A loaded
// model keeps the address of its layers' device, and would lose flash attention to a replacement.
// In a GGML_BACKEND_DL build, unregistering it would also close the stock backend's library.
#ifndef SLUICE_INTEGRATIONS_GGML_STAND_IN_H_
#define SLUICE_INTEGRATIONS_GGML_STAND_IN_H_

namespace sluice::ggml {

// Makes the CPU device start stand-ins, for as long as Sluice is registered. Throws if there is no
// CPU device yet, or if that is not safe.
void StandInForCpu();

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_STAND_IN_H_
