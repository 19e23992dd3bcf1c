// Libraries are known by their addresses and never by their paths, so any folder's name works.

#include <io.h>
#include <windows.h>

#include <cstddef>
#include <cstdio>

#include "integrations/ggml/host/system.h"

namespace sluice::ggml {
namespace {

void* Exported(void* library, const char* name) {
  if (library == nullptr) return nullptr;
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}

// A library's handle is the address of its image.
template <class T>
const T* At(void* library, size_t offset) {
  return reinterpret_cast<const T*>(static_cast<const std::byte*>(library) + offset);
}

}  // namespace

void* LibraryAt(const void* address) {
  constexpr DWORD kHow = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
  HMODULE library = nullptr;
  if (address != nullptr) GetModuleHandleExW(kHow, static_cast<LPCWSTR>(address), &library);
  return library;
}

// GetProcAddress stops at the library itself, and most of ggml is in ggml-base.dll. A process may
// have two of that name, so each import is followed by the address that the loader gave it.
void* FindIn(void* library, const char* name) {
  void* function = Exported(library, name);
  if (function != nullptr || library == nullptr) return function;
  const auto* headers = At<IMAGE_NT_HEADERS>(library, At<IMAGE_DOS_HEADER>(library, 0)->e_lfanew);
  const auto& imports = headers->OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_IMPORT];
  if (imports.VirtualAddress == 0) return nullptr;
  for (const auto* import = At<IMAGE_IMPORT_DESCRIPTOR>(library, imports.VirtualAddress);
       import->Name != 0 && function == nullptr; ++import) {
    function = Exported(LibraryAt(*At<void*>(library, import->FirstThunk)), name);
  }
  return function;
}

void* FindFor(void* library, const char* name) { return FindIn(library, name); }

void* LandmarkFor(const void* caller) { return FindIn(LibraryAt(caller), kLandmark); }

// NUL and a console are both character devices, and only a console has a mode.
bool IsSilenced() {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  auto* const error = reinterpret_cast<HANDLE>(_get_osfhandle(_fileno(stderr)));
  DWORD mode = 0;
  return GetFileType(error) == FILE_TYPE_CHAR && GetConsoleMode(error, &mode) == 0;
}

}  // namespace sluice::ggml
