// Prefetches. Their addresses are integers: they run past the end of a buffer, where a pointer may
// not.
#ifndef SLUICE_CPU_PREFETCH_H_
#define SLUICE_CPU_PREFETCH_H_

#include <hwy/base.h>
#include <hwy/cache_control.h>

#include <cstdint>

namespace sluice::cpu {

HWY_INLINE uintptr_t Address(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

HWY_INLINE void Prefetch(uintptr_t address) {
  hwy::Prefetch(reinterpret_cast<const char*>(address));  // NOLINT(performance-no-int-to-ptr)
}

// Stops at L2, for which Highway has no form. Intel's cores can have more such requests in flight
// than for L1, and they evict nothing that a kernel is using.
HWY_INLINE void PrefetchToL2(uintptr_t address) {
#if HWY_COMPILER_GCC || HWY_COMPILER_CLANG
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const char*>(address), /*write=*/0, /*locality=*/2);
#else
  Prefetch(address);
#endif
}

// Whose CPU this is decides how weights are prefetched: see cpu/simd/prefetcher-inl.h.
extern const bool kIsAmd;

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_PREFETCH_H_
