#include "integrations/ggml/host/binding.h"

#include <dlfcn.h>
#include <link.h>

#include <map>
#include <mutex>
#include <vector>

#include "integrations/ggml/host/ggml.h"

namespace sluice::ggml {
namespace {

// It is in the library that has ggml's registry, and preload.cc does not stand before it.
constexpr const char* kLandmark = "ggml_backend_reg_by_name";

link_map* MapAt(const void* address) {
  Dl_info symbol;
  link_map* map = nullptr;
  return dladdr1(address, &symbol, reinterpret_cast<void**>(&map), RTLD_DL_LINKMAP) != 0 ? map
                                                                                         : nullptr;
}

void* Open(const char* name) {
  return dlopen(*name != '\0' ? name : nullptr, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

bool IsLoadedBefore(const void* first, const void* second) {
  const link_map* later = MapAt(second);
  const link_map* map = MapAt(first);
  while (map != nullptr && map != later) map = map->l_next;
  return map != nullptr;
}

void* LandmarkInAnyLibrary() {
  std::vector<std::string> names;
  const auto list = [](dl_phdr_info* library, size_t /*size*/, void* to) {
    static_cast<std::vector<std::string>*>(to)->emplace_back(library->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(list, &names);
  for (const std::string& name : names) {
    void* library = dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) continue;
    void* landmark = dlsym(library, kLandmark);
    dlclose(library);
    if (landmark != nullptr) return landmark;
  }
  return nullptr;
}

void* LandmarkFor(const void* caller) {
  void* landmark = FindFor(LibraryAt(caller), kLandmark);
  // After a tail call, the caller seems to be some other library, such as ctypes' libffi.
  return landmark != nullptr ? landmark : LandmarkInAnyLibrary();
}

}  // namespace

// The loader binds a library to a global definition if there is one by then, and else to that of
// one of its own dependencies.
void* FindFor(void* library, const char* name) {
  void* global = dlsym(RTLD_DEFAULT, name);
  void* own = library != nullptr ? dlsym(library, name) : nullptr;
  return own == nullptr || (global != nullptr && IsLoadedBefore(global, own)) ? global : own;
}

void* LibraryAt(const void* address) {
  const link_map* map = MapAt(address);
  return map != nullptr ? Open(map->l_name) : nullptr;
}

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
  static void* bound = nullptr;
  if (ggml == nullptr) {
    throw std::runtime_error(
        "ggml is linked statically; build llama.cpp with -DBUILD_SHARED_LIBS=ON");
  }
  if (bound == ggml) return;
  if (bound != nullptr) {
    throw std::runtime_error("this process has a second ggml, and Sluice serves only the first");
  }
#define SLUICE_BIND(name, ...)                                   \
  (name) = reinterpret_cast<decltype(name)>(dlsym(ggml, #name)); \
  Require((name) != nullptr, "functions, which lack " #name);
  SLUICE_GGML_FUNCTIONS(SLUICE_BIND)
#undef SLUICE_BIND
  bound = ggml;
}

}  // namespace sluice::ggml
