// Which kind of kernel runs a layer, and what it needs of its inputs. docs/cuda.md has the table.
#ifndef SLUICE_CUDA_STEP_H_
#define SLUICE_CUDA_STEP_H_

#include <cstddef>
#include <cstdint>

#include "cuda/device.h"
#include "cuda/weights.h"

namespace sluice::cuda {

// Streaming takes longer with every four rows, so each kernel has a point where it yields. These
// were measured on an H200, but for the last, which is for GPUs before Ampere.
inline constexpr size_t kFewRowsBesideF32 = 32;
inline constexpr size_t kFewRowsBesideSlabs = 24;
inline constexpr size_t kFewRowsOnMma = 16;
inline constexpr size_t kFewRowsBesideWgmma = 8;
inline constexpr size_t kFewRowsWithoutMma = 4;

// cuBLASLt may sum in one chain, whose rounding error is within the bound up to this length.
inline constexpr size_t kMostInputs = size_t{1} << 15;

enum class Method { kStreamFloats, kStreamMma, kStreamBlocks, kWgmma, kBlas };

inline Method Choose(const GpuWeights& weights, size_t rows, const Device& device) {
  const bool blocks = IsBlockFormat(weights.dtype);
  const Method stream = blocks ? Method::kStreamBlocks : Method::kStreamFloats;
  if (weights.precision() == SLUICE_PRECISION_FULL || weights.dtype == SLUICE_F32) {
    return rows <= kFewRowsBesideF32 ? stream : Method::kBlas;
  }
  // TMA's coordinates are 32-bit.
  if (blocks && device.has_wgmma && weights.inputs != 0 && weights.inputs <= INT32_MAX) {
    return rows <= kFewRowsBesideWgmma ? stream : Method::kWgmma;
  }
  if (blocks) return rows <= kFewRowsBesideSlabs ? stream : Method::kBlas;
  if (device.has_mma && rows > 1) return rows <= kFewRowsOnMma ? Method::kStreamMma : Method::kBlas;
  return rows <= kFewRowsWithoutMma ? stream : Method::kBlas;
}

// One layer of a call. It may be absent.
struct Step {
  Step(const Weights* layer, size_t rows, const Device& device)
      : weights(static_cast<const GpuWeights*>(layer)),
        method(layer != nullptr ? Choose(*weights, rows, device) : Method::kStreamFloats) {}

  explicit operator bool() const { return weights != nullptr; }
  const GpuWeights* operator->() const { return weights; }

  bool Streams() const { return method != Method::kWgmma && method != Method::kBlas; }
  bool TakesAnyFloats() const { return Streams() && method != Method::kStreamMma; }
  // Otherwise it takes these.
  sluice_dtype InputDtype() const {
    if (TakesAnyFloats() || weights->precision() == SLUICE_PRECISION_FULL) return SLUICE_F32;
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
