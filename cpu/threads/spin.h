// Waiting for another thread, without sleeping.
#ifndef SLUICE_CPU_THREADS_SPIN_H_
#define SLUICE_CPU_THREADS_SPIN_H_

#include <hwy/cache_control.h>

#include <thread>

namespace sluice::cpu {

// Returns once done() is true. It is not a cancellation point, and does not throw.
template <class Done>
void SpinUntil(const Done& done) {
  // Most waits last microseconds. In a longer one, the awaited thread may need this core.
  constexpr int kSpinsBeforeYield = 1000;
  for (int spins = 0; !done();) {
    if (spins < kSpinsBeforeYield) {
      ++spins;
      hwy::Pause();
    } else {
      std::this_thread::yield();
    }
  }
}

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_THREADS_SPIN_H_
