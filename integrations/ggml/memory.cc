#include "integrations/ggml/memory.h"

#include <algorithm>
#include <atomic>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <memory>
#include <string>
#include <vector>

#ifdef __linux__
#include <sys/mman.h>
#include <unistd.h>
#endif

#include "cpu/cgroup.h"

namespace sluice::ggml {
namespace {

std::atomic<size_t> taken_in_process{0};
std::atomic<size_t> mapped_in_process{0};

size_t PhysicalMemory() {
#ifdef __linux__
  return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
#else
  return 0;
#endif
}

size_t UsableMemory() {
  static const size_t bytes = cpu::WithinCgroupMemory(PhysicalMemory());
  return bytes;
}

// Whether nearly all of these pages of a file are in memory. The system may have evicted a few
// since llama.cpp read them.
bool IsInMemory([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef __linux__
  constexpr size_t kPagesPerMissingPage = 10;
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t into_page = reinterpret_cast<uintptr_t>(data) % page;
  std::vector<unsigned char> states((into_page + bytes + page - 1) / page);
  if (mincore(static_cast<char*>(data) - into_page, into_page + bytes, states.data()) != 0) {
    return false;
  }
  const size_t missing = std::count_if(states.begin(), states.end(),
                                       [](unsigned char state) { return (state & 1) == 0; });
  return missing <= states.size() / kPagesPerMissingPage;
#else
  return false;
#endif
}

}  // namespace

bool PackingBudget::TryTake(size_t bytes) {
  const size_t budget = UsableMemory() / 2;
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

MappedWeights::MappedWeights(void* data, size_t bytes)
    : bytes_(bytes), was_read_(IsInMemory(data, bytes)) {
  mapped_in_process += bytes_;
}

MappedWeights::~MappedWeights() { mapped_in_process -= bytes_; }

// llama.cpp makes the buffers of all of a model's files before it places a tensor in any.
const char* MappedWeights::WhyNotPackExperts() const {
  if (mapped_in_process > UsableMemory()) {
    return "the model is larger than the memory that this process may use";
  }
  return was_read_ ? nullptr : "llama.cpp has not read the model into memory";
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
