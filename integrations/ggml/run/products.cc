#include "integrations/ggml/run/products.h"

#include "integrations/ggml/host/ops.h"
#include "integrations/ggml/run/rows.h"
#include "integrations/ggml/run/weights.h"

namespace sluice::ggml {
namespace {

// Dimension 2 counts heads, and dimension 1 tokens.
sluice_heads HeadsAt(const Tensor& t, int64_t i3) {
  return HeadsView(RowAt(t, 0, 0, i3), t.ne[1], t.ne[2], t.ne[0], static_cast<int64_t>(t.nb[1]),
                   static_cast<int64_t>(t.nb[2]));
}

// ggml's broadcast: each matrix of the weight serves several consecutive matrices of x.
void RunBroadcastMatmul(Context& context, const Tensor& op) {
  const Tensor& x = *op.src[1];
  for (int64_t i3 = 0; i3 < x.ne[3]; ++i3) {
    context.Linear(BorrowStack(context, WholeProduct(op), i3 / (x.ne[3] / op.src[0]->ne[3])),
                   HeadsAt(x, i3), HeadsAt(op, i3));
  }
}

}  // namespace

bool IsSingleMatmul(const Tensor& op) {
  return OpOf(op) == Op::kMulMat && IsMatrix(*op.src[0]) && UniformRowStride(*op.src[1]) != 0;
}

void RunMatmuls(Context& context, const std::vector<const Tensor*>& products) {
  if (!IsSingleMatmul(*products[0])) return RunBroadcastMatmul(context, *products[0]);
  const sluice_matrix x = AllRows(*products[0]->src[1]);
  std::vector<Weights> weights;
  std::vector<const Weights*> layers;
  std::vector<sluice_matrix> outs;
  weights.reserve(products.size());
  for (const Tensor* product : products) {
    layers.push_back(&weights.emplace_back(BorrowMatrix(context, WholeProduct(*product))));
    outs.push_back(AllRows(*product));
  }
  if (products.size() == 1) return context.Linear(weights[0], x, outs[0]);
  context.LinearGroup(layers.data(), static_cast<int32_t>(layers.size()), x, outs.data());
}

}  // namespace sluice::ggml
