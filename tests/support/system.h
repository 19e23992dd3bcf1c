// What the tests and benchmarks ask of the operating system.
#ifndef SLUICE_TESTS_SUPPORT_SYSTEM_H_
#define SLUICE_TESTS_SUPPORT_SYSTEM_H_

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <set>

namespace sluice::test {

size_t PageBytes();

struct FreePages {
  void operator()(void* pages) const;
  size_t bytes;
};
using Pages = std::unique_ptr<std::byte, FreePages>;

// Whole pages that can be neither read nor written, on huge pages where the system offers them.
Pages ReservePages(size_t bytes);

// Lets those whole pages be read and written, or neither.
void Protect(void* pages, size_t bytes, bool usable);

// All of a file that was open for writing, read-only, as llama.cpp maps a model. Closes `file`.
std::shared_ptr<char> MapAndClose(std::FILE* file);

// While the result lives, a thread that touches a protected page calls `handler`, and tries again.
std::shared_ptr<void> OnFault(void (*handler)());

// The system's number for each thread of this process.
std::set<uint64_t> ThreadsInProcess();

// A null `value` removes the variable.
void SetVariable(const char* name, const char* value);

}  // namespace sluice::test

#endif  // SLUICE_TESTS_SUPPORT_SYSTEM_H_
