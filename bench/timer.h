// Best-of-many timing, for benchmarks that run their rivals in turns.
#ifndef SLUICE_BENCH_TIMER_H_
#define SLUICE_BENCH_TIMER_H_

#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>
#include <vector>

namespace sluice::bench {

template <class Call>
double Seconds(const Call& call) {
  const auto start = std::chrono::steady_clock::now();
  call();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// The shortest time of one call of any of `runs`, so far. Infinite if there are none.
struct Timer {
  void Round() {
    constexpr double kSecondsEach = 0.1;
    for (const auto& run : runs) {
      for (double spent = 0; run && spent < kSecondsEach;) {
        const auto start = std::chrono::steady_clock::now();
        run();
        const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
        best = std::min(best, time.count());
        spent += time.count();
      }
    }
  }

  std::vector<std::function<void()>> runs;
  double best = INFINITY;
};

}  // namespace sluice::bench

#endif  // SLUICE_BENCH_TIMER_H_
