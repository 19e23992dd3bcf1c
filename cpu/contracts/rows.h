// The contract of the kernels for norms, RoPE and the like. They take any count of f32 values.
// `out` may be any of the inputs that has as many.
#ifndef SLUICE_CPU_CONTRACTS_ROWS_H_
#define SLUICE_CPU_CONTRACTS_ROWS_H_

#include <cstddef>

namespace sluice::cpu {

// Of x - centre.
struct Moments {
  double sum;
  double squares;
};

// (x - centre - correction) * factor, then times `weight` and plus `bias`, which may be null.
struct Normalising {
  float centre;
  float correction;
  float factor;
  const float* weight;
  const float* bias;
};

// Turns each pair by its angle.
using RotateKernel = void (*)(const float* x, const float* cosines, const float* sines, float* out,
                              size_t pairs);

struct RowKernels {
  void (*add)(const float* x, const float* y, float* out, size_t count);
  // z = factor * x, and then cap * tanh(z / cap) unless `cap` is 0.
  void (*scale)(const float* x, float factor, float cap, float* out, size_t count);
  // Each lane's sums are in f32, so `count` should be a few thousand at most.
  Moments (*moments)(const float* x, float centre, size_t count);
  void (*normalise)(const float* x, const Normalising& how, float* out, size_t count);
  RotateKernel rotate_neighbours;  // x[2 i] and x[2 i + 1]
  RotateKernel rotate_halves;      // x[i] and x[i + pairs]
};

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_CONTRACTS_ROWS_H_
