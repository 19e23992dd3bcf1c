// The machine's own limits, on all threads.
#ifndef SLUICE_BENCH_LIMITS_H_
#define SLUICE_BENCH_LIMITS_H_

#include <cstddef>
#include <functional>

namespace sluice::bench {

// Each call of `run` does `amount` of something.
struct Work {
  double amount;
  std::function<void()> run;
};

Work MultiplyAdds();                             // in operations
Work ReadMemory(size_t streams, bool prefetch);  // in bytes; `streams` is for each thread
Work CopyMemory(int mib);                        // in bytes copied, by memcpy calls of that size

}  // namespace sluice::bench

#endif  // SLUICE_BENCH_LIMITS_H_
