// As a library built with -ffast-math leaves a thread, until the end of the scope.
#ifndef SLUICE_TESTS_FLUSH_TO_ZERO_H_
#define SLUICE_TESTS_FLUSH_TO_ZERO_H_

#ifdef __x86_64__
#include <xmmintrin.h>
#else
#include <cfenv>
#endif

namespace sluice::test {

class FlushToZero {
 public:
#ifdef __x86_64__
  FlushToZero() { _mm_setcsr(before_ | 0x8040); }
  ~FlushToZero() { _mm_setcsr(before_); }

 private:
  unsigned before_ = _mm_getcsr();
#else
  FlushToZero() {
    std::fegetenv(&before_);
    std::fenv_t flushing = before_;
    flushing.__fpcr |= 1 << 24;
    std::fesetenv(&flushing);
  }
  ~FlushToZero() { std::fesetenv(&before_); }

 private:
  std::fenv_t before_;
#endif
};

}  // namespace sluice::test

#endif  // SLUICE_TESTS_FLUSH_TO_ZERO_H_
