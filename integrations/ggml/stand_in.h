// Stands in for ggml's CPU device, in order to run attention.
//
// llama.cpp turns flash attention off unless it runs on the same device as its layer, and that is
// never an accelerator. So Sluice replaces one function of the CPU device, the one that starts a
// backend. Each new backend wraps a stock one. It runs FLASH_ATTN_EXT on Sluice, and hands the
// nodes in between to the stock backend.
//
// The device itself stays registered, where a second device could have taken its place. A loaded
// model keeps the address of its layers' device, and would lose flash attention to a replacement.
// In a GGML_BACKEND_DL build, unregistering it would also close the stock backend's library.
#ifndef SLUICE_INTEGRATIONS_GGML_STAND_IN_H_
#define SLUICE_INTEGRATIONS_GGML_STAND_IN_H_

namespace sluice::ggml {

// Makes the CPU device start stand-ins, for as long as Sluice's own device is registered. Does
// nothing if it already does, if there is no CPU device yet, or if that would not be safe.
void StandInForCpu();

// Why attention that is left to the CPU device cannot reach Sluice, or null if it can.
const char* WhyNoStandIn();

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_STAND_IN_H_
