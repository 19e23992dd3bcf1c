#include "integrations/ggml/weights.h"

#include "integrations/ggml/hints.h"
#include "integrations/ggml/library.h"

namespace sluice::ggml {
namespace {

sluice_matrix MatrixOf(const ggml_tensor& tensor, int64_t index) {
  const char* data = static_cast<const char*>(tensor.data) + index * tensor.nb[2];
  return View(data, tensor.ne[1], tensor.ne[0], 0, tensor.type);
}

}  // namespace

PackedTensor Pack(const ggml_tensor& tensor) {
  // llama.cpp names its thread count only after the model has loaded, and it may be 1. Its own
  // repacking takes one thread too.
  Context context(CpuBackend(), 1);
  PackedTensor matrices;
  for (int64_t i = 0; i < tensor.ne[2] * tensor.ne[3]; ++i) {
    matrices.emplace_back(context, MatrixOf(tensor, i), nullptr, SLUICE_PACK,
                          SLUICE_PRECISION_FAST);
  }
  return matrices;
}

MatmulWeights::MatmulWeights(Context& context, const ggml_tensor& matmul, int64_t index) {
  const ggml_tensor& tensor = *matmul.src[0];
  const sluice_precision precision = AllowedPrecision(matmul);
  if (tensor.extra != nullptr && precision == SLUICE_PRECISION_FAST) {
    packed_ = &(*static_cast<const PackedTensor*>(tensor.extra))[index];
  } else {
    // Borrowed anew for each call, which is cheap, because ggml may write to them in between.
    borrowed_.emplace(context, MatrixOf(tensor, index), nullptr, SLUICE_BORROW, precision);
  }
}

}  // namespace sluice::ggml
