#include "integrations/ggml/weights.h"

#include "integrations/ggml/buffers.h"
#include "integrations/ggml/hints.h"
#include "integrations/ggml/library.h"
#include "integrations/ggml/rows.h"

namespace sluice::ggml {
namespace {

constexpr int64_t kSliceAlignment = 32;  // that sluice_weights_slice needs of packed weights

sluice_matrix RowsOf(const ggml_tensor& tensor, int64_t index, int64_t first, int64_t rows) {
  const char* matrix = static_cast<const char*>(tensor.data) + index * tensor.nb[2];
  return View(matrix + first * tensor.nb[1], rows, tensor.ne[0], 0, tensor.type);
}

// The packed weights that this product may use, or null. In another backend's buffer, `extra` is
// that backend's.
const PackedTensor* PackedFor(const ggml_tensor& product) {
  const ggml_tensor& tensor = *product.src[0];
  const bool usable =
      IsSluiceBuffer(tensor.buffer) && AllowedPrecision(product) == SLUICE_PRECISION_FAST;
  return usable ? static_cast<const PackedTensor*>(tensor.extra) : nullptr;
}

}  // namespace

PackedTensor Pack(const ggml_tensor& tensor) {
  // llama.cpp names its thread count only after the model has loaded, and it may be 1. Its own
  // repacking takes one thread too.
  Context context(CpuBackend(), 1);
  PackedTensor matrices;
  for (int64_t i = 0; i < tensor.ne[2] * tensor.ne[3]; ++i) {
    matrices.emplace_back(context, RowsOf(tensor, i, 0, tensor.ne[1]), nullptr, SLUICE_PACK,
                          SLUICE_PRECISION_FAST);
  }
  return matrices;
}

bool CanSlice(const Projection& projection) {
  return projection.first % kSliceAlignment == 0 || PackedFor(*projection.product) == nullptr;
}

// What is not packed is read anew for each call, which is cheap, because ggml may write to it in
// between.
MatmulWeights::MatmulWeights(Context& context, const Projection& projection, int64_t index) {
  const auto& [product, first, outputs, biases] = projection;
  const float* bias = biases != nullptr ? RowAt(*biases, index) + first : nullptr;
  const PackedTensor* packed = PackedFor(*product);
  if (packed == nullptr) {
    made_.emplace(context, RowsOf(*product->src[0], index, first, outputs), bias, SLUICE_BORROW,
                  AllowedPrecision(*product));
  } else if (bias != nullptr || outputs != product->ne[0]) {
    made_ = (*packed)[index].Slice(first, outputs, bias);
  } else {
    packed_ = &(*packed)[index];
  }
}

}  // namespace sluice::ggml
