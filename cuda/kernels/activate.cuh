// An activation chosen at run time. The choice is the same for every thread, and is made once for
// all of a thread's values, so one kernel serves all twelve at the speed of each.
#ifndef SLUICE_CUDA_KERNELS_ACTIVATE_CUH_
#define SLUICE_CUDA_KERNELS_ACTIVATE_CUH_

#include "backend/activation_list.h"
#include "backend/backend.h"
#include "cuda/kernels/access.cuh"
#include "sluice/activations.cuh"

namespace sluice::cuda {

template <int kCount>
SLUICE_DEVICE void Activate(sluice_activation f, float (&values)[kCount]) {
  switch (f) {
#define SLUICE_CASE(enumerator, formula)                                                       \
  case enumerator:                                                                             \
    _Pragma("unroll") for (int i = 0; i < kCount; ++i) values[i] = device::formula(values[i]); \
    break;
    SLUICE_ACTIVATIONS(SLUICE_CASE)
#undef SLUICE_CASE
    default:  // kIdentity
      break;
  }
}

// gates = f(gates) * ups.
template <int kCount>
SLUICE_DEVICE void Gate(sluice_activation f, Gating gating, float (&gates)[kCount],
                        const float (&ups)[kCount]) {
  namespace op = device::detail;
  float factors[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) factors[i] = ups[i];
  if (gating.limit <= FLT_MAX || gating.up_offset != 0) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      gates[i] = op::AtMost(gates[i], gating.limit);
      const float up = op::AtLeast(op::AtMost(ups[i], gating.limit), -gating.limit);
      factors[i] = op::Add(up, gating.up_offset);
    }
  }
  Activate(f, gates);
#pragma unroll
  for (int i = 0; i < kCount; ++i) gates[i] = op::Mul(gates[i], factors[i]);
}

}  // namespace sluice::cuda

#endif  // SLUICE_CUDA_KERNELS_ACTIVATE_CUH_
