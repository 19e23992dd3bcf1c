// A thread's floating-point modes: rounding, and what it does with subnormals.
#ifndef SLUICE_CPU_FLOAT_MODES_H_
#define SLUICE_CPU_FLOAT_MODES_H_

#include <hwy/detect_compiler_arch.h>

#if HWY_ARCH_X86_64
#include <xmmintrin.h>
#else
#include <cfenv>
#endif

namespace sluice::cpu {

// The calling thread's, as they are when this is made. On x86-64 it is MXCSR alone: no kernel uses
// the x87 unit, and MinGW-w64's fesetenv does not restore MXCSR.
class FloatModes {
 public:
#if HWY_ARCH_X86_64
  void Apply() const { _mm_setcsr(modes_); }

 private:
  unsigned modes_ = _mm_getcsr();
#else
  FloatModes() { std::fegetenv(&modes_); }
  void Apply() const { std::fesetenv(&modes_); }

 private:
  std::fenv_t modes_;
#endif
};

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_FLOAT_MODES_H_
