// The contract of the softmax kernels.
#ifndef SLUICE_CPU_CONTRACTS_SOFTMAX_H_
#define SLUICE_CPU_CONTRACTS_SOFTMAX_H_

#include <cstddef>

#include "backend/softmax.h"
#include "cpu/contracts/common.h"

namespace sluice::cpu {

// Writes the softmax of one row of `count` elements, which may be any number. `weights` is scratch
// for `count` floats, where the exponentials wait for their sum. For f32 it may be `out`.
using SoftmaxKernel = void (*)(const void* x, void* out, size_t count, LogitScale scale,
                               float* weights);

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_CONTRACTS_SOFTMAX_H_
