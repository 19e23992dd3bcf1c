// Whether a fork may have cost this thread its OpenMP workers.

#include <omp.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstring>

#include "cpu/threads/openmp.h"

#ifndef _WIN32
#include <pthread.h>
#include <unistd.h>
#endif
#ifdef __linux__
#include <link.h>
#include <sys/syscall.h>
#endif

#if defined(__GLIBC__) && (defined(__x86_64__) || defined(__aarch64__))
#define SLUICE_CAN_READ_TLS
// The ELF ABI's way to find a shared library's thread-local storage for the calling thread. It is
// weak because a fully static program lacks it; there it is never called.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" [[gnu::weak]] void* __tls_get_addr(const size_t* module_and_offset);
#endif

namespace sluice::cpu {
namespace {

#if defined(KMP_VERSION_MAJOR)
// LLVM's OpenMP starts afresh in a child, so no earlier use counts.
[[maybe_unused]] bool ThreadMayHaveUsedOpenMp() { return false; }
#elif defined(SLUICE_CAN_READ_TLS)
// OpenMP has no way to ask whether a thread has a pool. But libgomp keeps its pointer to the pool
// in thread-local storage (TLS), which starts as all zeros. While the whole block is still zero,
// the thread has none. This needs no knowledge of the block's layout.
struct TlsBlock {
  size_t module = 0;  // 0 if the OpenMP runtime is not a shared libgomp
  size_t bytes = 0;
};

TlsBlock FindLibgompTls() {
  TlsBlock found;
  const auto visit = [](dl_phdr_info* library, size_t /*size*/, void* result) {
    if (std::strstr(library->dlpi_name, "libgomp") == nullptr) return 0;
    // A process may have several copies. Ours is the one that holds our OpenMP functions.
    const auto function = reinterpret_cast<uintptr_t>(&omp_get_thread_num) - library->dlpi_addr;
    bool ours = false;
    size_t bytes = 0;
    for (int i = 0; i < library->dlpi_phnum; ++i) {
      const auto& segment = library->dlpi_phdr[i];
      if (segment.p_type == PT_LOAD && function - segment.p_vaddr < segment.p_memsz) ours = true;
      if (segment.p_type == PT_TLS) bytes = segment.p_memsz;
    }
    if (ours) *static_cast<TlsBlock*>(result) = {library->dlpi_tls_modid, bytes};
    return ours ? 1 : 0;
  };
  dl_iterate_phdr(visit, &found);
  return found;
}

const TlsBlock kLibgompTls = FindLibgompTls();

// True where it cannot tell.
bool ThreadMayHaveUsedOpenMp() {
  if (kLibgompTls.module == 0) return true;
  const size_t start[] = {kLibgompTls.module, 0};
  const auto* block = static_cast<const char*>(__tls_get_addr(start));
  return std::any_of(block, block + kLibgompTls.bytes, [](char byte) { return byte != 0; });
}
#else
[[maybe_unused]] bool ThreadMayHaveUsedOpenMp() { return true; }
#endif

#ifdef __linux__
// Whether this process was forked and has not called exec since. True where it cannot tell.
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

// In a forked child, this is the thread that survived the fork.
bool IsMainThread() { return syscall(SYS_gettid) == getpid(); }

// The library may be loaded only after a fork, as when a Python worker imports it, so that the
// handlers below never ran. Only the main thread itself can show that it has not used OpenMP.
const bool kMainThreadSuspectAtLoad =
    MayBeForkedChild() && (!IsMainThread() || ThreadMayHaveUsedOpenMp());

thread_local bool may_have_lost_workers = kMainThreadSuspectAtLoad && IsMainThread();
#else
thread_local bool may_have_lost_workers = false;
#endif

#ifndef _WIN32
thread_local bool used_openmp_before_fork = false;

void BeforeFork() { used_openmp_before_fork = ThreadMayHaveUsedOpenMp(); }

void InChild() { may_have_lost_workers = used_openmp_before_fork; }

[[maybe_unused]] const int kHandlers = pthread_atfork(BeforeFork, nullptr, InChild);
#endif

}  // namespace

bool MayHaveLostOpenMpWorkers() { return may_have_lost_workers; }

}  // namespace sluice::cpu
