// Looks things up in ggml's registry of backends. The registry is in libggml, which the backend
// does not link. Each function finds nothing if this program has no such library.
#ifndef SLUICE_INTEGRATIONS_GGML_REGISTRY_H_
#define SLUICE_INTEGRATIONS_GGML_REGISTRY_H_

#include <ggml-backend.h>

namespace sluice::ggml {

// The name of Sluice's entry in the registry.
inline constexpr const char* kName = "Sluice";

// The first device of this type or name, or null.
ggml_backend_dev_t FindDevice(enum ggml_backend_dev_type type);
ggml_backend_dev_t FindDevice(const char* name);

bool IsSluiceRegistered();

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_REGISTRY_H_
