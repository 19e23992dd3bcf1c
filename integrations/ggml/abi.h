// Checks that the running ggml is the one that the headers described.
//
// ggml has no stable ABI, and its structs have changed under one version number. So Sluice has ggml
// build tensors and graphs, and reads them back; and it gives ggml tables of functions, and sees
// which ones ggml calls. cpu_settings.h checks the CPU backend's plan in the same way.
#ifndef SLUICE_INTEGRATIONS_GGML_ABI_H_
#define SLUICE_INTEGRATIONS_GGML_ABI_H_

namespace sluice::ggml {

// Throws, and names the first difference. Headers that are far off may crash it instead, so
// sluice-llama first loads the backend in a process of its own.
void CheckAbi();

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_ABI_H_
