#include "cpu/forks.h"

#include <atomic>
#include <cstdio>
#include <cstring>

#ifndef _WIN32
#include <pthread.h>
#endif

namespace sluice::cpu {
namespace {

// The library may be loaded only after the fork, as when a Python worker imports it.
bool WasForked() {
  unsigned flags = 0;
#ifdef __linux__
  char line[256] = {};
  if (std::FILE* file = std::fopen("/proc/self/stat", "re")) {
    const char* name_end =
        std::fread(line, 1, sizeof(line) - 1, file) ? std::strrchr(line, ')') : nullptr;
    if (name_end != nullptr) std::sscanf(name_end, ") %*c %*d %*d %*d %*d %*d %u", &flags);
    std::fclose(file);
  }
#endif
  constexpr unsigned kForkedWithoutExec = 0x40;  // Linux's PF_FORKNOEXEC
  return (flags & kForkedWithoutExec) != 0;
}

std::atomic<int> depth{WasForked() ? 1 : 0};

#ifndef _WIN32
[[maybe_unused]] const int kHandler = pthread_atfork(nullptr, nullptr, [] { ++depth; });
#endif

}  // namespace

int ForkDepth() { return depth.load(std::memory_order_relaxed); }

}  // namespace sluice::cpu
