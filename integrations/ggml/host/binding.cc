#include "integrations/ggml/host/binding.h"

#include <map>
#include <mutex>

#include "integrations/ggml/host/ggml.h"
#include "integrations/ggml/host/system.h"

namespace sluice::ggml {

namespace {

void* bound = nullptr;

}  // namespace

void* FindOptional(const std::string& name) { return FindIn(bound, name.c_str()); }

void* FindGgml(const void* caller) {
  // A model's loader asks for each tensor, and a search reads whole symbol tables.
  static std::mutex mutex;
  static auto& known = *new std::map<const void*, void*>;  // the program may call us as it exits
  {
    const std::lock_guard<std::mutex> lock(mutex);
    if (const auto found = known.find(caller); found != known.end()) return found->second;
  }
  // Without our lock, since this takes the loader's.
  void* ggml = LibraryAt(LandmarkFor(caller));
  const std::lock_guard<std::mutex> lock(mutex);
  if (ggml != nullptr) known[caller] = ggml;
  return ggml;
}

void Bind(void* ggml) {
  if (ggml == nullptr) {
    throw std::runtime_error(
        "ggml is linked statically; build llama.cpp with -DBUILD_SHARED_LIBS=ON");
  }
  if (bound == ggml) return;
  if (bound != nullptr) {
    throw std::runtime_error("this process has a second ggml, and Sluice serves only the first");
  }
#define SLUICE_BIND(name, ...)                                    \
  (name) = reinterpret_cast<decltype(name)>(FindIn(ggml, #name)); \
  Require((name) != nullptr, "functions, which lack " #name);
  SLUICE_GGML_FUNCTIONS(SLUICE_BIND)
#undef SLUICE_BIND
  bound = ggml;
}

}  // namespace sluice::ggml
