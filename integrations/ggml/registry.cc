#include "integrations/ggml/registry.h"

#include <dlfcn.h>

namespace sluice::ggml {
namespace {

template <class Result, class Key>
Result Find(const char* function_name, Key key) {
  // Python loads libggml privately, where RTLD_DEFAULT does not see it.
  void* library = dlopen(SLUICE_GGML_REGISTRY, RTLD_LAZY | RTLD_NOLOAD);
  const auto find = reinterpret_cast<Result (*)(Key)>(
      dlsym(library != nullptr ? library : RTLD_DEFAULT, function_name));
  return find != nullptr ? find(key) : nullptr;
}

}  // namespace

ggml_backend_dev_t FindDevice(enum ggml_backend_dev_type type) {
  return Find<ggml_backend_dev_t>("ggml_backend_dev_by_type", type);
}

ggml_backend_dev_t FindDevice(const char* name) {
  return Find<ggml_backend_dev_t>("ggml_backend_dev_by_name", name);
}

bool IsSluiceRegistered() {
  return Find<ggml_backend_reg_t>("ggml_backend_reg_by_name", kName) != nullptr;
}

}  // namespace sluice::ggml
