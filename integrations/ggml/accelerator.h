// The backends of the device named Sluice. Each runs the products itself, unless its scheduler has
// a stand-in for the CPU, which can fuse more.
#ifndef SLUICE_INTEGRATIONS_GGML_ACCELERATOR_H_
#define SLUICE_INTEGRATIONS_GGML_ACCELERATOR_H_

#include <ggml-backend.h>

namespace sluice::ggml {

// ggml's init_backend, supports_op and ggml_backend_set_n_threads, for that device.
ggml_backend_t StartBackend(ggml_backend_dev_t device, const char* parameters);
bool SupportsOp(ggml_backend_dev_t device, const ggml_tensor* op);
void SetThreads(ggml_backend_t backend, int threads);

// If a GPU has been registered since Sluice was, the device claims nothing from now on.
void LookForGpu();

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_ACCELERATOR_H_
