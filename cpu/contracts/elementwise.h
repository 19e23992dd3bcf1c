// The contract of the elementwise kernels: activations, gates and conversions between floats.
#ifndef SLUICE_CPU_CONTRACTS_ELEMENTWISE_H_
#define SLUICE_CPU_CONTRACTS_ELEMENTWISE_H_

#include <cstddef>

#include "backend/activation_list.h"
#include "backend/backend.h"
#include "cpu/contracts/common.h"

namespace sluice::cpu {

struct MapOptions {
  Gating gating;  // read only by MapKernels::clamped_gate
  // Asks an f32 kernel for non-temporal stores, which bypass the cache. `out` must then be whole
  // cache lines, and the caller must call hwy::FlushStream before another thread reads them.
  bool non_temporal = false;
};

// Computes out[i] from x[i], and for a gate also from up[i], for each i < count. `count` is a
// multiple of the lanes in two f32 vectors. `out` may be `x` or `up`.
using MapKernel = void (*)(const void* x, const void* up, void* out, size_t count,
                           const MapOptions& options);

// The kernels for one float type. The arrays are indexed by the activation f.
struct MapKernels {
  MapKernel activate[kActivationCount];  // f(x)
  MapKernel gate[kActivationCount];      // f(x) * up
  // f(min(x, limit)) * (clamp(up, -limit, limit) + up_offset)
  MapKernel clamped_gate[kActivationCount];
  MapKernel widen;   // from this type to f32
  MapKernel narrow;  // from f32 to this type
};

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_CONTRACTS_ELEMENTWISE_H_
