#include "integrations/ggml/run/experts.h"

#include <algorithm>
#include <optional>

#include "integrations/ggml/run/rows.h"
#include "integrations/ggml/run/weights.h"

namespace sluice::ggml {
namespace {

// Dense copies of the choices and the router's weights, which the result may lie over. Without
// weights, each slot is routed as a token of its own.
sluice_routing CopyRouting(Recorder& recorder, const Tensor& product, const Tensor* router_weights,
                           const Tensor* expert_scales) {
  const Strided choices(*product.src[2]);
  const int64_t slots = choices.ne[0], tokens = choices.ne[1], count = product.src[0]->ne[2];
  auto* experts = recorder.Transient<int32_t>(Transients::kIndices, slots * tokens);
  if (router_weights == nullptr) {
    recorder.ForEach(tokens, slots, [=](int64_t t) {
      for (int64_t j = 0; j < slots; ++j) experts[t * slots + j] = choices.At<int32_t>(j, t);
    });
    return {1, experts, nullptr};
  }
  auto* weights = recorder.Transient<float>(Transients::kWeights, slots * tokens);
  const auto* scales = expert_scales != nullptr ? RowAt(*expert_scales, 0) : nullptr;
  recorder.ForEach(tokens, slots, [=, given = Strided(*router_weights)](int64_t t) {
    for (int64_t j = 0; j < slots; ++j) {
      const int32_t expert = experts[t * slots + j] = choices.At<int32_t>(j, t);
      const bool scaled = scales != nullptr && expert >= 0 && expert < count;
      weights[t * slots + j] = given.At<float>(0, j, t) * (scaled ? scales[expert] : 1);
    }
  });
  return {slots, experts, weights};
}

// The input with one row for each slot of each token. x has that many, or fewer, which then repeat.
sluice_matrix RowPerSlot(Recorder& recorder, const Tensor& x, int64_t slots) {
  if (x.ne[1] == slots && UniformRowStride(x) != 0) return AllRows(x);
  const int64_t rows = slots * x.ne[2], cols = x.ne[0];
  auto* gathered = recorder.Transient<float>(Transients::kRows, rows * cols);
  recorder.ForEach(rows, cols, [=, from = Strided(x)](int64_t row) {
    std::copy_n(from.Row(row % slots % from.ne[1], row / slots), cols, gathered + row * cols);
  });
  return View(gathered, rows, cols);
}

}  // namespace

void RecordBlockOfExperts(Recorder& recorder, const FfnPattern& block) {
  Context& context = recorder.context;
  const sluice_routing routing =
      CopyRouting(recorder, *block.up.product, block.router_weights, block.expert_scales());
  // Without the sum, as when a GPU computes that, the result has a row for each slot.
  const sluice_matrix x = block.router_weights != nullptr
                              ? AllRows(block.x())
                              : RowPerSlot(recorder, block.x(), block.choices()->ne[0]);
  std::optional<Stack> gate;
  if (block.gate.product != nullptr) gate = BorrowStack(context, block.gate);
  context.Experts(block.gating.activation, gate ? &*gate : nullptr, BorrowStack(context, block.up),
                  BorrowStack(context, block.down), routing, x, AllRows(*block.result),
                  block.gating.options);
}

void RecordProductByExperts(Recorder& recorder, const Tensor& product) {
  const sluice_routing routing = CopyRouting(recorder, product, nullptr, nullptr);
  const sluice_matrix x = RowPerSlot(recorder, *product.src[1], product.ne[1]);
  recorder.context.Linear(BorrowStack(recorder.context, WholeProduct(product)), routing, x,
                          AllRows(product));
}

}  // namespace sluice::ggml
