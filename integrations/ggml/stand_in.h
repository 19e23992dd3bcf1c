// Stands in for ggml's CPU device, which can do three things that an accelerator cannot:
//
// - Run attention. llama.cpp turns flash attention off unless it runs on the same device as its
//   layer, and that is never an accelerator.
// - See the norms, RoPE and adds between the products, and so group and fuse across them.
// - Work beside a GPU. llama.cpp offloads prompts only from the CPU device, and pipelines GPUs only
//   if there is no accelerator.
//
// So Sluice replaces one function of the CPU device, the one that starts a backend. Each new
// backend wraps a stock one. It runs products, gates and attention on Sluice, and hands the nodes
// in between to the stock backend.
//
// The device itself stays registered, where a second device could have taken its place. A loaded
// model keeps the address of its layers' device, and would lose flash attention to a replacement.
// In a GGML_BACKEND_DL build, unregistering it would also close the stock backend's library.
#ifndef SLUICE_INTEGRATIONS_GGML_STAND_IN_H_
#define SLUICE_INTEGRATIONS_GGML_STAND_IN_H_

#include <ggml-backend.h>

#include <functional>
#include <memory>

namespace sluice::ggml {

// Makes the CPU device start stand-ins, for as long as Sluice is registered. Returns why it
// cannot, or null: there may be no CPU device yet, or it may not be safe.
const char* StandInForCpu();

// A backend is never told which others share its scheduler. But llama.cpp starts each context's
// accelerators and then its CPU backend, on one thread. So the next stand-in that this thread
// starts calls `partner`, and holds what that returns for as long as it lives.
using Partner = std::function<std::shared_ptr<void>(ggml_backend_t stand_in)>;
void PartnerWithNextStandIn(Partner partner);

// Why attention that is left to the CPU device cannot reach Sluice, or null if it can.
const char* WhyNoStandIn();

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_STAND_IN_H_
