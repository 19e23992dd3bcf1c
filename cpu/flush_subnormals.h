// Has this thread take subnormal operands and results as zero, until the end of the scope. On
// Intel's cores each would take a microcode assist of over a hundred cycles. Arm's have no such
// cost, and are left as they are.
//
// This is for a kernel that reads the caller's memory straight into its multiply-adds, with no time
// to check it. Other kernels keep IEEE 754's results: see cpu/simd/subnormals-inl.h.
#ifndef SLUICE_CPU_FLUSH_SUBNORMALS_H_
#define SLUICE_CPU_FLUSH_SUBNORMALS_H_

#include <hwy/detect_compiler_arch.h>

#if HWY_ARCH_X86
#include <xmmintrin.h>
#endif

namespace sluice::cpu {

class FlushSubnormals {
 public:
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;

#if HWY_ARCH_X86
  FlushSubnormals() { _mm_setcsr(before_ | kFlushToZero | kDenormalsAreZero); }
  ~FlushSubnormals() { _mm_setcsr(before_); }

 private:
  static constexpr unsigned kFlushToZero = 0x8000, kDenormalsAreZero = 0x40;
  const unsigned before_ = _mm_getcsr();
#else
  FlushSubnormals() = default;
#endif
};

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_FLUSH_SUBNORMALS_H_
