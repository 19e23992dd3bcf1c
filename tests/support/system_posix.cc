#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <new>
#include <stdexcept>
#include <string>

#include "tests/support/system.h"

namespace sluice::test {

size_t PageBytes() { return sysconf(_SC_PAGESIZE); }

void FreePages::operator()(void* pages) const { munmap(pages, bytes); }

Pages ReservePages(size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  madvise(pages, bytes, MADV_HUGEPAGE);  // as packed weights have, for fair timings
#endif
  return {static_cast<std::byte*>(pages), FreePages{bytes}};
}

void Protect(void* pages, size_t bytes, bool usable) {
  if (mprotect(pages, bytes, usable ? PROT_READ | PROT_WRITE : PROT_NONE) != 0) {
    throw std::bad_alloc();
  }
}

std::shared_ptr<char> MapAndClose(std::FILE* file) {
  const bool written = std::fflush(file) == 0 && std::ferror(file) == 0 && fsync(fileno(file)) == 0;
  const size_t bytes = std::ftell(file);
  void* data = written ? mmap(nullptr, bytes, PROT_READ, MAP_SHARED, fileno(file), 0) : MAP_FAILED;
  std::fclose(file);
  if (data == MAP_FAILED) throw std::runtime_error("cannot write and map a temporary file");
  return {static_cast<char*>(data), [bytes](void* start) { munmap(start, bytes); }};
}

std::shared_ptr<void> OnFault(void (*handler)()) {
  static void (*current)();
  current = handler;
  struct sigaction action = {}, before = {};
  action.sa_handler = [](int /*signal*/) { current(); };
  sigaction(SIGSEGV, &action, &before);
  return {nullptr, [before](void* /*null*/) { sigaction(SIGSEGV, &before, nullptr); }};
}

std::set<uint64_t> ThreadsInProcess() {
  std::set<uint64_t> threads;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    threads.insert(std::stoull(task.path().filename()));
  }
  return threads;
}

void SetVariable(const char* name, const char* value) {
  value != nullptr ? setenv(name, value, 1) : unsetenv(name);
}

}  // namespace sluice::test
