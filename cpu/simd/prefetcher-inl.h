// Prefetches some weights while others are being multiplied. Asking for all their lines at once
// would fill the core's miss queue and stall it, so kernels ask for a few now and then.

#if defined(SLUICE_CPU_SIMD_PREFETCHER_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_PREFETCHER_INL_H_
#undef SLUICE_CPU_SIMD_PREFETCHER_INL_H_
#else
#define SLUICE_CPU_SIMD_PREFETCHER_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "cpu/contracts/matmul.h"
#include "cpu/simd/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// Zen 5 behaves as if it dropped prefetches while memory is busy, and most of all those that stop
// at L2. So AMD's cores with AVX-512 stream weights to L1.
HWY_INLINE bool StreamsToL1() { return HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3 && kIsAmd; }

// Prefetches that many consecutive lines, for a kernel that waits on memory. On Zen 5, asking for
// each line twice, a page apart, gains another tenth.
HWY_INLINE void PrefetchStream(uintptr_t address, size_t lines) {
  if (StreamsToL1()) {
    for (size_t i = 0; i < lines; ++i) {
      Prefetch(address + i * kCacheLine + 4096);
      Prefetch(address + i * kCacheLine);
    }
  } else {
    for (size_t i = 0; i < lines; ++i) PrefetchToL2(address + i * kCacheLine);
  }
}

// Walks through `pieces` stretches of memory, each of `piece_bytes`, that start `stride` apart.
class Prefetcher {
 public:
  Prefetcher() = default;  // has nothing to fetch
  HWY_INLINE Prefetcher(uintptr_t first, size_t pieces, size_t piece_bytes, size_t stride)
      : address_(first),
        piece_end_(first + piece_bytes),
        piece_bytes_(piece_bytes),
        stride_(stride),
        lines_left_(pieces * DivCeil(piece_bytes, kCacheLine)) {}

  // Spreads what is left over that many calls of Step.
  HWY_INLINE void Pace(size_t steps) { lines_per_step_ = DivCeil(lines_left_, steps); }
  HWY_INLINE void Step() { Lines(lines_per_step_); }

  HWY_INLINE void Lines(size_t count) {
    count = HWY_MIN(count, lines_left_);
    lines_left_ -= count;
    HWY_UNROLL(1)
    for (; count != 0; --count) {
      StreamsToL1() ? Prefetch(address_) : PrefetchToL2(address_);
      address_ += kCacheLine;
      if (address_ < piece_end_) continue;
      piece_end_ += stride_;
      address_ = piece_end_ - piece_bytes_;
    }
  }

 private:
  uintptr_t address_ = 0;
  uintptr_t piece_end_ = 0;
  size_t piece_bytes_ = 0;
  size_t stride_ = 0;
  size_t lines_left_ = 0;
  size_t lines_per_step_ = 0;
};

// In Layout::kRows: the rows that follow `span` outputs from `output` on, which may be the next
// call's. If those are unknown, it gives the same rows again.
HWY_INLINE uintptr_t NextRows(const MatmulArgs& args, size_t output, size_t span) {
  if (output + span < args.outputs) return Address(args.weights) + (output + span) * args.stride;
  return Address(args.next_weights != nullptr ? args.next_weights
                                              : args.weights + output * args.stride);
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_PREFETCHER_INL_H_
