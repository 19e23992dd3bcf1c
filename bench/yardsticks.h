// What Sluice is measured against, compiled for the same Highway target as the backend under test.
#ifndef SLUICE_BENCH_YARDSTICKS_H_
#define SLUICE_BENCH_YARDSTICKS_H_

#include <cstddef>

namespace sluice::bench {

struct Yardsticks {
  // Independent multiply-adds in registers. Returns how many operations that was.
  double (*multiply_add)(size_t rounds);
  // The same for the bf16 dot product, if the target has one.
  double (*bf16_dot)(size_t rounds);
  // The same for the int8 dot product of the target, and for that of its extension.
  double (*int8_dot)(size_t rounds);
  double (*extension_int8_dot)(size_t rounds);
  // Reads `count` floats, a multiple of 1,024, as that many interleaved sequential streams.
  void (*read)(const float* data, size_t count, size_t streams, bool prefetch);
  // out = a b. `count` is a multiple of 1,024, here and below.
  void (*multiply)(const float* a, const float* b, float* out, size_t count);
  // Chains of `count` dependent GELUs, whose cubic is in each of three orders.
  void (*chain_horner)(size_t count);
  void (*chain_products)(size_t count);
  void (*chain_fused)(size_t count);
};

const Yardsticks& GetYardsticks();

}  // namespace sluice::bench

#endif  // SLUICE_BENCH_YARDSTICKS_H_
