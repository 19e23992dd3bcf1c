#include "integrations/ggml/hints.h"

#include <cstddef>
#include <iterator>

#include "integrations/ggml/versions.h"

namespace sluice::ggml {
namespace {

// Indices into op_params, where 0 means that nothing was asked.
constexpr size_t kSumPrecision = 0;    // ggml_prec_set_acc; Sluice's f32 satisfies any
constexpr size_t kHint = 1;            // ggml_mul_mat_set_hint
constexpr size_t kInputPrecision = 3;  // ggml_prec_set_src

// The coarsest type to which fast precision rounds the inputs of such weights on a CPU.
int FastInputPrecision(ggml_type weights) {
  if (ggml_is_quantized(weights)) return kQ8Precision;
  return weights == GGML_TYPE_BF16 ? kBf16Precision : int{GGML_PREC_F32};
}

}  // namespace

const char* WhyDeclineHints(const ggml_tensor& matmul) {
  // Given GGML_HINT_SRC0_IS_HADAMARD, ggml runs an O(n log n) transform in place of the matmul.
  if (matmul.op_params[kHint] != 0) return "it has a hint, which ggml can use";
  for (size_t i = 0; i < std::size(matmul.op_params); ++i) {
    const bool known = i == kSumPrecision || i == kInputPrecision;
    if (!known && matmul.op_params[i] != 0) return "it has a parameter that Sluice does not know";
  }
  return nullptr;
}

sluice_precision AllowedPrecision(const ggml_tensor& matmul) {
  // ggml numbers its precisions from finest to coarsest.
  const int32_t coarsest = matmul.op_params[kInputPrecision];
  const bool fast = coarsest == 0 || FastInputPrecision(matmul.src[0]->type) <= coarsest;
  return fast ? SLUICE_PRECISION_FAST : SLUICE_PRECISION_FULL;
}

}  // namespace sluice::ggml
