// Runs a MapKernel over matrices of any shape and stride.
#ifndef SLUICE_CPU_ELEMENTWISE_H_
#define SLUICE_CPU_ELEMENTWISE_H_

#include "backend/backend.h"
#include "backend/matrix.h"
#include "cpu/contracts/elementwise.h"
#include "cpu/queue.h"
#include "cpu/targets.h"

namespace sluice::cpu {

// A kernel, with what it needs to run on matrices.
struct Map {
  // out = kernel(x, up), on the calling thread. The second form is for kernels without `up`.
  void operator()(const Matrix& x, const Matrix& up, const Matrix& out) const;
  void operator()(const Matrix& x, const Matrix& out) const { (*this)(x, x, out); }

  MapKernel kernel;
  size_t step;  // the kernel's `count` must be a multiple of this power of two
  MapOptions options;
};

inline Map ActivationMap(const Target& target, sluice_activation f, sluice_dtype dtype) {
  return {target.maps[FloatIndex(dtype)].activate[f], target.map_step(), {}};
}

inline Map GateMap(const Target& target, sluice_activation f, const Gating& gating,
                   sluice_dtype dtype) {
  const MapKernels& maps = target.maps[FloatIndex(dtype)];
  return {gating.Plain() ? maps.gate[f] : maps.clamped_gate[f], target.map_step(), {gating}};
}

inline Map WidenMap(const Target& target, sluice_dtype from) {
  return {target.maps[FloatIndex(from)].widen, target.map_step(), {}};
}

inline Map NarrowMap(const Target& target, sluice_dtype to) {
  return {target.maps[FloatIndex(to)].narrow, target.map_step(), {}};
}

// The stage of map(x, up, out).
void RunMap(Queue& queue, const Map& map, const Matrix& x, const Matrix& up, const Matrix& out);

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_ELEMENTWISE_H_
