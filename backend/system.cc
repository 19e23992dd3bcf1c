#include "backend/system.h"

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstring>

#ifndef _WIN32
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>
#endif
#ifdef __linux__
#include <link.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#endif

#if defined(__GLIBC__) && (defined(__x86_64__) || defined(__aarch64__))
#define SLUICE_CAN_READ_TLS
// The ELF ABI's way to find a shared library's thread-local storage for the calling thread. It is
// weak because a fully static program lacks it; there it is never called.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" [[gnu::weak]] void* __tls_get_addr(const size_t* module_and_offset);
#endif

namespace sluice {

void AdviseHugePages([[maybe_unused]] void* memory, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  madvise(memory, bytes, MADV_HUGEPAGE);
#endif
}

#ifdef _WIN32
bool OnFork(void (* /*before*/)(), void (* /*in_child*/)()) { return false; }
#else
bool OnFork(void (*before)(), void (*in_child)()) {
  return pthread_atfork(before, nullptr, in_child) == 0;
}
#endif

#ifdef __linux__
bool MayBeForkedChild() {
  constexpr unsigned kForkedWithoutExec = 0x40;  // Linux's PF_FORKNOEXEC
  unsigned flags = kForkedWithoutExec;
  char line[256] = {};
  if (std::FILE* file = std::fopen("/proc/self/stat", "re")) {
    // The flags are the seventh field after the program's name, which is in parentheses.
    const char* name_end =
        std::fread(line, 1, sizeof(line) - 1, file) ? std::strrchr(line, ')') : nullptr;
    if (name_end != nullptr) std::sscanf(name_end, ") %*c %*d %*d %*d %*d %*d %u", &flags);
    std::fclose(file);
  }
  return (flags & kForkedWithoutExec) != 0;
}

bool IsMainThread() { return syscall(SYS_gettid) == getpid(); }
#else
bool MayBeForkedChild() { return false; }
bool IsMainThread() { return false; }
#endif

#ifdef SLUICE_CAN_READ_TLS
ThreadStorage::ThreadStorage(const void* function, const char* name) {
  auto visit = [&](const dl_phdr_info& library) {
    if (std::strstr(library.dlpi_name, name) == nullptr) return false;
    const auto offset = reinterpret_cast<uintptr_t>(function) - library.dlpi_addr;
    bool holds_it = false;
    size_t bytes = 0;
    for (int i = 0; i < library.dlpi_phnum; ++i) {
      const auto& segment = library.dlpi_phdr[i];
      if (segment.p_type == PT_LOAD && offset - segment.p_vaddr < segment.p_memsz) holds_it = true;
      if (segment.p_type == PT_TLS) bytes = segment.p_memsz;
    }
    if (holds_it) module_ = library.dlpi_tls_modid, bytes_ = bytes;
    return holds_it;
  };
  const auto call = [](dl_phdr_info* library, size_t /*size*/, void* erased) {
    return (*static_cast<decltype(visit)*>(erased))(*library) ? 1 : 0;
  };
  dl_iterate_phdr(call, &visit);
}

bool ThreadStorage::IsZero() const {
  if (module_ == 0) return false;
  const size_t start[] = {module_, 0};
  const auto* block = static_cast<const char*>(__tls_get_addr(start));
  return std::all_of(block, block + bytes_, [](char byte) { return byte == 0; });
}
#else
ThreadStorage::ThreadStorage(const void* /*function*/, const char* /*name*/) {}
bool ThreadStorage::IsZero() const { return false; }
#endif

bool HasArmDotProduct() {
#if defined(__ARM_FEATURE_DOTPROD)  // as on every Apple CPU
  return true;
#elif defined(__aarch64__) && defined(__linux__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

}  // namespace sluice
