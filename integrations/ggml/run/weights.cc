#include "integrations/ggml/run/weights.h"

#include "integrations/ggml/graph/hints.h"
#include "integrations/ggml/run/rows.h"

namespace sluice::ggml {
namespace {

sluice_matrix RowsOf(const Projection& projection, int64_t i3) {
  const Tensor& t = *projection.product->src[0];
  const char* rows = static_cast<const char*>(t.data) + projection.first * t.nb[1];
  return View(rows + i3 * t.nb[3], projection.outputs, t.ne[0], 0, t.type);
}

}  // namespace

Weights BorrowMatrix(Context& context, const Projection& projection) {
  auto options = Defaults<sluice_weights_options>();
  options.storage = SLUICE_BORROW;
  options.precision = AllowedPrecision(*projection.product);
  if (projection.bias != nullptr)
    options.borrowed_bias = RowAt(*projection.bias, 0) + projection.first;
  return {context, RowsOf(projection, 0), options};
}

Stack BorrowStack(Context& context, const Projection& projection, int64_t i3) {
  const Tensor& weight = *projection.product->src[0];
  const Tensor* bias = projection.bias;
  const sluice_matrix biases =
      bias != nullptr ? View(RowAt(*bias, 0) + projection.first, bias->ne[1], projection.outputs,
                             static_cast<int64_t>(bias->ne[0] * sizeof(float)))
                      : sluice_matrix{};
  return {context,
          RowsOf(projection, i3),
          static_cast<int32_t>(weight.ne[2]),
          static_cast<int64_t>(weight.nb[2]),
          bias != nullptr ? &biases : nullptr,
          SLUICE_BORROW,
          AllowedPrecision(*projection.product)};
}

}  // namespace sluice::ggml
