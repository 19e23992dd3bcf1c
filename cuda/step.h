// Which kind of kernel runs a layer, and what it needs of its inputs. docs/cuda.md has the table.
#ifndef SLUICE_CUDA_STEP_H_
#define SLUICE_CUDA_STEP_H_

#include <cstddef>
#include <cstdint>

#include "cuda/device.h"
#include "cuda/weights.h"

namespace sluice::cuda {

// Streaming takes longer with every four rows, so it yields sooner the faster the alternative is.
// These were measured on an H200.
inline constexpr size_t kFewRowsBesideF32 = 32;
inline constexpr size_t kFewRowsBesideSlabs = 24;
inline constexpr size_t kFewRowsBesideWgmma = 8;
inline constexpr size_t kFewRowsBeside16Bits = 4;

// cuBLASLt may sum in one chain, whose rounding error is within the bound up to this length.
inline constexpr size_t kMostInputs = size_t{1} << 15;

enum class Method { kStream, kWgmma, kBlas };

inline Method Choose(const GpuWeights& weights, size_t rows, const Device& device) {
  const auto beyond = [&](size_t few_rows, Method method) {
    return rows <= few_rows ? Method::kStream : method;
  };
  if (weights.precision() == SLUICE_PRECISION_FULL || weights.dtype == SLUICE_F32) {
    return beyond(kFewRowsBesideF32, Method::kBlas);
  }
  if (IsFloat(weights.dtype)) return beyond(kFewRowsBeside16Bits, Method::kBlas);
  // TMA's coordinates are 32-bit.
  if (device.has_wgmma && weights.inputs != 0 && weights.inputs <= INT32_MAX) {
    return beyond(kFewRowsBesideWgmma, Method::kWgmma);
  }
  return beyond(kFewRowsBesideSlabs, Method::kBlas);
}

// One layer of a call. It may be absent.
struct Step {
  Step(const Weights* layer, size_t rows, const Device& device)
      : weights(static_cast<const GpuWeights*>(layer)),
        method(layer != nullptr ? Choose(*weights, rows, device) : Method::kStream) {}

  explicit operator bool() const { return weights != nullptr; }
  const GpuWeights* operator->() const { return weights; }

  bool Streams() const { return method == Method::kStream; }
  // What it would have its inputs be. The streaming kernels read any floats.
  sluice_dtype InputDtype() const {
    if (Streams() || weights->precision() == SLUICE_PRECISION_FULL) return SLUICE_F32;
    return IsFloat(weights->dtype) ? weights->dtype : SLUICE_BF16;
  }
  bool NeedsSlab() const { return method == Method::kBlas && weights->dtype != InputDtype(); }
  bool IsOneProduct() const {
    return method == Method::kBlas && !NeedsSlab() && weights->inputs != 0 &&
           weights->inputs <= kMostInputs;
  }

  const GpuWeights* weights;
  Method method;
};

}  // namespace sluice::cuda

#endif  // SLUICE_CUDA_STEP_H_
