// The backend's entry point, as preload.cc sees it.
#ifndef SLUICE_INTEGRATIONS_GGML_ATTACH_ENTRY_H_
#define SLUICE_INTEGRATIONS_GGML_ATTACH_ENTRY_H_

namespace sluice::ggml {

// Whether this ggml has called ggml_backend_init, or is calling it now.
bool WasAskedToAttach(void* ggml);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_ATTACH_ENTRY_H_
