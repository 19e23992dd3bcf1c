#include <io.h>
#include <windows.h>
// It needs windows.h first.
#include <tlhelp32.h>

#include <cstdlib>
#include <new>
#include <stdexcept>

#include "tests/support/system.h"

namespace sluice::test {

size_t PageBytes() {
  SYSTEM_INFO system;
  GetSystemInfo(&system);
  return system.dwPageSize;
}

void FreePages::operator()(void* pages) const { VirtualFree(pages, 0, MEM_RELEASE); }

Pages ReservePages(size_t bytes) {
  void* pages = VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_NOACCESS);
  if (pages == nullptr) throw std::bad_alloc();
  return {static_cast<std::byte*>(pages), FreePages{bytes}};
}

void Protect(void* pages, size_t bytes, bool usable) {
  DWORD before = 0;
  if (VirtualProtect(pages, bytes, usable ? PAGE_READWRITE : PAGE_NOACCESS, &before) == 0) {
    throw std::bad_alloc();
  }
}

std::shared_ptr<char> MapAndClose(std::FILE* file) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  auto* const handle = reinterpret_cast<HANDLE>(_get_osfhandle(_fileno(file)));
  const bool written =
      std::fflush(file) == 0 && std::ferror(file) == 0 && FlushFileBuffers(handle) != 0;
  HANDLE mapping =
      written ? CreateFileMappingW(handle, nullptr, PAGE_READONLY, 0, 0, nullptr) : nullptr;
  void* data = MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, 0);
  CloseHandle(mapping);
  std::fclose(file);
  if (data == nullptr) throw std::runtime_error("cannot write and map a temporary file");
  return {static_cast<char*>(data), UnmapViewOfFile};
}

std::shared_ptr<void> OnFault(void (*handler)()) {
  static void (*current)();
  current = handler;
  const auto handle = [](EXCEPTION_POINTERS* fault) -> LONG {
    if (fault->ExceptionRecord->ExceptionCode != EXCEPTION_ACCESS_VIOLATION) {
      return EXCEPTION_CONTINUE_SEARCH;
    }
    current();
    return EXCEPTION_CONTINUE_EXECUTION;
  };
  return {AddVectoredExceptionHandler(1, handle), RemoveVectoredExceptionHandler};
}

std::set<uint64_t> ThreadsInProcess() {
  const std::shared_ptr<void> snapshot(CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0), CloseHandle);
  std::set<uint64_t> threads;
  THREADENTRY32 thread{};
  thread.dwSize = sizeof(thread);
  for (BOOL more = Thread32First(snapshot.get(), &thread); more != 0;
       more = Thread32Next(snapshot.get(), &thread)) {
    if (thread.th32OwnerProcessID == GetCurrentProcessId()) threads.insert(thread.th32ThreadID);
  }
  if (threads.empty()) throw std::runtime_error("cannot list this process's threads");
  return threads;
}

void SetVariable(const char* name, const char* value) {
  _putenv_s(name, value != nullptr ? value : "");
}

}  // namespace sluice::test
