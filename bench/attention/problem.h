// One case of the attention benchmark, and the programs that compete on it.
#ifndef SLUICE_BENCH_ATTENTION_PROBLEM_H_
#define SLUICE_BENCH_ATTENTION_PROBLEM_H_

#include <cstdint>
#include <functional>
#include <string>

#include "tests/support/values.h"

namespace sluice::bench {

inline constexpr int64_t kHeads = 32;
inline constexpr int64_t kKeyHeads = 8;
inline constexpr int64_t kWindow = 1024;

struct Case {
  // Such as f16/128/512x8192, or f16/128/1x8192/window.
  std::string Name() const;
  int64_t VectorBytes() const { return test::Values::Bytes(dtype, size); }
  // Of k alone, and likewise of v.
  int64_t CacheBytes() const { return keys * kKeyHeads * VectorBytes(); }

  sluice_dtype dtype;
  int64_t size;
  int64_t queries;
  int64_t keys;
  bool window = false;  // whether an f16 mask hides all but each query's last kWindow keys
};

struct Problem : Case {
  explicit Problem(const Case& shape);

  // k, and right after it v. Each call gives other memory, which no cache of the CPU still holds.
  uint8_t* NextCache() const;

  test::Values q;  // f32, as [token][head]
  test::Values out;
  test::Values mask;  // empty without a window
};

// Each call of the result runs the problem once. Sluice reads a [token][head] cache.
std::function<void()> OnSluice(const Problem& problem, sluice_precision precision);
// Empty in a build without ggml.
std::function<void()> OnGgml(const Problem& problem, bool head_major);

// The best time in seconds of bench/attention/sdpa.py, and its settings. The time is 0 if
// $SLUICE_PYTHON, the interpreter, is not set, or if PyTorch lacks this case.
struct PyTorchTime {
  double seconds = 0;
  std::string settings;
};
PyTorchTime TimePyTorch(const Case& shape);

}  // namespace sluice::bench

#endif  // SLUICE_BENCH_ATTENTION_PROBLEM_H_
