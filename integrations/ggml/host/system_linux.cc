#include <dlfcn.h>
#include <link.h>
#include <sys/stat.h>
#include <unistd.h>

#include <string>
#include <vector>

#include "integrations/ggml/host/system.h"

namespace sluice::ggml {
namespace {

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

}  // namespace

void* FindIn(void* library, const char* name) { return dlsym(library, name); }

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

void* LandmarkFor(const void* caller) {
  void* landmark = FindFor(LibraryAt(caller), kLandmark);
  // After a tail call, the caller seems to be some other library, such as ctypes' libffi.
  return landmark != nullptr ? landmark : LandmarkInAnyLibrary();
}

bool IsSilenced() {
  struct stat error = {}, null = {};
  return fstat(STDERR_FILENO, &error) == 0 && S_ISCHR(error.st_mode) &&
         stat("/dev/null", &null) == 0 && error.st_rdev == null.st_rdev;
}

}  // namespace sluice::ggml
