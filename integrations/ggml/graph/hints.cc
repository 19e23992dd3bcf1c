#include "integrations/ggml/graph/hints.h"

#include <cstddef>
#include <iterator>

namespace sluice::ggml {
namespace {

// Indices into op_params, where 0 means that nothing was asked.
constexpr size_t kSumPrecision = 0;    // ggml_prec_set_acc; Sluice's f32 satisfies any
constexpr size_t kHint = 1;            // ggml_mul_mat_set_hint
constexpr size_t kInputPrecision = 3;  // ggml_prec_set_src

// The coarsest type to which fast precision rounds the inputs of such weights on a CPU.
int FastInputPrecision(sluice_dtype weights) {
  if (ggml_is_quantized(weights)) return kPrecisionQ8;
  return weights == SLUICE_BF16 ? kPrecisionBf16 : kPrecisionF32;
}

}  // namespace

bool HasHint(const Tensor& matmul) { return matmul.op_params[kHint] != 0; }

bool IsHadamard(const Tensor& matmul) { return matmul.op_params[kHint] == 1; }

const char* WhyDeclineHints(const Tensor& matmul) {
  if (HasHint(matmul)) return "it has a hint, which ggml can use";
  for (size_t i = 0; i < std::size(matmul.op_params); ++i) {
    const bool known = i == kSumPrecision || i == kInputPrecision;
    if (!known && matmul.op_params[i] != 0) return "it has a parameter that Sluice does not know";
  }
  return nullptr;
}

sluice_precision AllowedPrecision(const Tensor& matmul) {
  // ggml numbers its precisions from finest to coarsest.
  const int32_t coarsest = matmul.op_params[kInputPrecision];
  const bool fast = coarsest == 0 || FastInputPrecision(matmul.src[0]->type) <= coarsest;
  return fast ? SLUICE_PRECISION_FAST : SLUICE_PRECISION_FULL;
}

}  // namespace sluice::ggml
