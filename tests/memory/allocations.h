// Counts and refuses the library's allocations. This program replaces operator new to do that, so
// it stands apart from the other tests, which keep the sanitizers' own.
#ifndef SLUICE_TESTS_MEMORY_ALLOCATIONS_H_
#define SLUICE_TESTS_MEMORY_ALLOCATIONS_H_

#include <atomic>
#include <cstring>

#include "tests/fixture.h"

namespace sluice::test {

inline std::atomic<size_t> allocated_bytes{0};
inline std::atomic<size_t> largest_allowed{SIZE_MAX};
inline std::atomic<int> until_failure{-1};  // the allocation that finds 0 here fails
inline std::atomic<int> live{0};
inline std::atomic<int> mallocs{0};

template <class Call>
size_t BytesAllocatedBy(const Call& call) {
  const size_t before = allocated_bytes;
  call();
  return allocated_bytes - before;
}

inline Values Zeros(int64_t rows, int64_t cols) {
  Values values(SLUICE_F32, rows, cols);
  std::memset(const_cast<float*>(values.floats()), 0, rows * cols * sizeof(float));
  return values;
}

class MemoryFixture : public OnEveryBackend {
  void SetUp() override { SLUICE_CPU_ONLY(); }
};

}  // namespace sluice::test

#endif  // SLUICE_TESTS_MEMORY_ALLOCATIONS_H_
