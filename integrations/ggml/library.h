// Which of libsluice's backends serves llama.cpp, and what that backend can do.
#ifndef SLUICE_INTEGRATIONS_GGML_LIBRARY_H_
#define SLUICE_INTEGRATIONS_GGML_LIBRARY_H_

#include "sluice/sluice.h"

namespace sluice::ggml {

// $SLUICE_BACKEND if that names a CPU backend, else the best one for this CPU. Throws if the
// variable names no usable backend.
const char* CpuBackend();

// Why that backend is much slower than this CPU allows, or null.
const char* CpuBackendWarning();

inline constexpr sluice_dtype kTypes = 64;  // more than any format of the library

// Whether it can multiply by weights of this type.
bool HasFormat(sluice_dtype type);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_LIBRARY_H_
