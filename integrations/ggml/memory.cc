#include "integrations/ggml/memory.h"

#include <atomic>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <memory>
#include <string>

#ifdef __linux__
#include <sys/mman.h>
#include <unistd.h>
#endif

#include "cpu/cgroup.h"

namespace sluice::ggml {
namespace {

std::atomic<size_t> taken_in_process{0};

size_t PhysicalMemory() {
#ifdef __linux__
  return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
#else
  return 0;
#endif
}

}  // namespace

bool PackingBudget::TryTake(size_t bytes) {
  static const size_t budget = cpu::WithinCgroupMemory(PhysicalMemory()) / 2;
  size_t taken = taken_in_process;
  do {
    if (bytes > budget - taken) return false;
  } while (!taken_in_process.compare_exchange_weak(taken, taken + bytes));
  taken_ += bytes;
  return true;
}

void PackingBudget::Return(size_t bytes) {
  taken_in_process -= bytes;
  taken_ -= bytes;
}

#ifdef __linux__
bool IsMappedFile(const void* data, size_t bytes) {
  const auto address = reinterpret_cast<uintptr_t>(data);
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    uintptr_t begin = 0, end = 0;
    char access[5] = {};
    std::sscanf(line.c_str(), "%" SCNxPTR "-%" SCNxPTR " %4s", &begin, &end, access);
    if (begin <= address && address + bytes <= end) return std::strcmp(access, "r--s") == 0;
  }
  return false;
}

bool ReleasePages(void* data, size_t bytes) {
  const size_t into_page = reinterpret_cast<uintptr_t>(data) % sysconf(_SC_PAGESIZE);
  return madvise(static_cast<char*>(data) - into_page, bytes + into_page, MADV_DONTNEED) == 0;
}

// On a page fault Linux also maps up to 2 MiB around it, but only within the same mapping. Changing
// any flag of these pages splits them into a mapping of their own; MADV_DONTDUMP is a harmless one.
void PreventFaultAround(void* data, size_t bytes) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  if (std::align(page, page, data, bytes)) madvise(data, bytes / page * page, MADV_DONTDUMP);
}
#else
bool IsMappedFile(const void* /*data*/, size_t /*bytes*/) { return false; }
bool ReleasePages(void* /*data*/, size_t /*bytes*/) { return false; }
void PreventFaultAround(void* /*data*/, size_t /*bytes*/) {}
#endif

}  // namespace sluice::ggml
