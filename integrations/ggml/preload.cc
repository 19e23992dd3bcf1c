// libsluice-preload.so, which sluice-llama puts in LD_PRELOAD. Where the CPU backend is linked in,
// most of llama.cpp's programs never read GGML_BACKEND_PATH. This loads the backend for them.
//
// Child processes inherit it. It depends on nothing, and does nothing in one that has no ggml.

#include <dlfcn.h>

#include <cstdlib>

namespace {

__attribute__((constructor)) void LoadBackend() {
  const char* backend = std::getenv("SLUICE_PRELOADED_BACKEND");
  const auto load =
      reinterpret_cast<void* (*)(const char*)>(dlsym(RTLD_DEFAULT, "ggml_backend_load"));
  if (backend != nullptr && load != nullptr) load(backend);
}

}  // namespace
