// Keeps subnormals out of the matmul kernels, which Intel's cores would run up to 150 times slower.
//
// A token that has a tiny input is multiplied by 2^64 before a layer reads it, and
// CpuWeights::Multiply divides its results by 2^64. That is exact, so it changes only results that
// would have underflowed on the way, and for the better. The choice is made for each row from its
// own values, so neither the batch nor the threads affect it.
#ifndef SLUICE_CPU_ROW_SCALING_H_
#define SLUICE_CPU_ROW_SCALING_H_

#include <cstddef>

#include "cpu/contracts/scaling.h"
#include "cpu/contracts/tokens.h"

namespace sluice::cpu {

class RowScaler {
 public:
  RowScaler(const ScalingKernels& kernels, const InputEncoding& encoding)
      : kernels_(kernels), floats_(encoding.floats) {}

  // Scales up each of the first `rows` tokens that has a tiny input and no large one, and records
  // which in tokens.scaled_up.
  void ScaleUpTinyRows(const Tokens& tokens, size_t rows, size_t inputs) const;

  // Restores the first token, which was scaled up.
  void ScaleDown(const Tokens& token, size_t inputs) const;

 private:
  template <class Visit>
  void WithFloats(const Tokens& token, size_t inputs, const Visit& visit) const;

  const ScalingKernels& kernels_;
  EncodedFloats floats_;
};

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_ROW_SCALING_H_
