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

// The best of many brief calls can be set beside that of a short kernel, even on a busy machine.
enum class Length { kLong, kBrief };

// In operations.
Work MultiplyAdds(Length length = Length::kLong);
// In operations.
Work Bf16Dots();
// In operations.
Work Int8Dots();
// In bytes. `streams` is for each thread.
Work ReadMemory(size_t streams, bool prefetch, Length length = Length::kLong);
// In bytes copied, by memcpy calls of that size.
Work CopyMemory(int mib);

// Of the ways to read, the one that this machine does fastest.
const Work& FastestRead();

// One sample of it, in 10^9 a second.
double Rate(const Work& work);

}  // namespace sluice::bench

#endif  // SLUICE_BENCH_LIMITS_H_
