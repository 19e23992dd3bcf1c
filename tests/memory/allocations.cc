#include "tests/memory/allocations.h"

#include <cstdlib>
#include <new>

namespace {

using sluice::test::live;

void* Allocate(size_t bytes, std::align_val_t alignment = std::align_val_t{16}) noexcept {
  if (bytes > sluice::test::largest_allowed || sluice::test::until_failure-- == 0) return nullptr;
  ++live;
  sluice::test::allocated_bytes += bytes;
#ifdef _WIN32
  return _aligned_malloc(bytes, static_cast<size_t>(alignment));
#else
  void* memory = nullptr;
  return posix_memalign(&memory, static_cast<size_t>(alignment), bytes) == 0 ? memory : nullptr;
#endif
}

[[gnu::noinline]] void Free(void* memory) {
  live -= memory != nullptr;
#ifdef _WIN32
  _aligned_free(memory);
#else
  std::free(memory);
#endif
}

}  // namespace

// What OpenMP and the C library take. A sanitizer has its own malloc.
#if defined(__GLIBC__) && !defined(SLUICE_SANITIZED)
extern "C" void* __libc_malloc(size_t bytes);  // NOLINT(bugprone-reserved-identifier)
extern "C" void* malloc(size_t bytes) noexcept {
  ++sluice::test::mallocs;
  return __libc_malloc(bytes);
}
#endif

void* operator new(size_t bytes) {
  void* memory = Allocate(bytes);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept { return Allocate(bytes); }
void* operator new(size_t bytes, std::align_val_t alignment,
                   const std::nothrow_t& /*tag*/) noexcept {
  return Allocate(bytes, alignment);
}
void* operator new(size_t bytes, std::align_val_t alignment) {
  void* memory = Allocate(bytes, alignment);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void operator delete(void* memory) noexcept { Free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { Free(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { Free(memory); }
void operator delete(void* memory, size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept {
  Free(memory);
}
