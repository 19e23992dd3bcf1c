// What the backend asks of the operating system: mostly of its dynamic loader. There is a file for
// Linux, and one for Windows.
#ifndef SLUICE_INTEGRATIONS_GGML_HOST_SYSTEM_H_
#define SLUICE_INTEGRATIONS_GGML_HOST_SYSTEM_H_

namespace sluice::ggml {

// It is in the library that has ggml's registry, and preload.cc does not stand before it.
inline constexpr const char* kLandmark = "ggml_backend_reg_by_name";

// A handle for the library that holds `address`, or null. The library then stays loaded.
void* LibraryAt(const void* address);

// The function of that name in `library` or in one that it needs, or null.
void* FindIn(void* library, const char* name);

// The function of that name that the code in `library` calls, or null.
void* FindFor(void* library, const char* name);

// The kLandmark that the code at `caller` calls, or null.
void* LandmarkFor(const void* caller);

// Whether standard error goes to the null device.
bool IsSilenced();

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_HOST_SYSTEM_H_
