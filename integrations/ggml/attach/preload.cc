// What loads the backend when this file is in LD_PRELOAD.
//
// A constructor would be too early: Python loads ggml later, and llama.cpp loads its own backends
// only while none is registered. So these stand before the functions by which a program looks for
// devices. The first call that finds a CPU device loads the backend. In a process that has no ggml,
// nothing ever runs.

#include <dlfcn.h>

#include <cstddef>
#include <mutex>
#include <set>

#include "integrations/ggml/attach/entry.h"
#include "integrations/ggml/host/binding.h"

namespace sluice::ggml {
namespace {

template <class Function>
Function* Find(void* ggml, const char* name) {
  return reinterpret_cast<Function*>(dlsym(ggml, name));
}

// Once for each ggml, so that a refusal is said once, and the program can unload Sluice.
void LoadBackend(void* ggml) {
  static std::recursive_mutex mutex;
  static auto& done = *new std::set<void*>;  // the program may call us as it exits
  static bool busy = false;                  // ggml's functions call one another, and so us
  const std::lock_guard<std::recursive_mutex> lock(mutex);
  if (busy || done.count(ggml) != 0) return;
  const auto find_device = Find<void*(const char*)>(ggml, "ggml_backend_dev_by_name");
  const auto load = Find<void*(const char*)>(ggml, "ggml_backend_load");
  Dl_info self;
  if (!find_device || !load || dladdr(reinterpret_cast<void*>(LoadBackend), &self) == 0) return;
  busy = true;
  if (find_device("CPU") != nullptr) {
    done.insert(ggml);
    if (!WasAskedToAttach(ggml)) load(self.dli_fname);
  }
  busy = false;
}

template <class Result, class... Arguments>
Result Forward(const void* caller, const char* name, Arguments... arguments) {
  void* ggml = FindGgml(caller);
  // A ggml from before the registry has no landmark, and goes on without Sluice.
  const auto function = Find<Result(Arguments...)>(ggml != nullptr ? ggml : RTLD_NEXT, name);
  if (ggml != nullptr) LoadBackend(ggml);
  return function != nullptr ? function(arguments...) : Result();
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

size_t ggml_backend_dev_count() { return Forward<size_t>(__builtin_return_address(0), __func__); }

void* ggml_backend_dev_by_type(int type) {
  return Forward<void*>(__builtin_return_address(0), __func__, type);
}

void* ggml_backend_init_by_type(int type, const char* parameters) {
  return Forward<void*>(__builtin_return_address(0), __func__, type, parameters);
}
}
#pragma GCC visibility pop

}  // namespace sluice::ggml
