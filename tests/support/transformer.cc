#include "tests/support/transformer.h"

#include <cmath>

namespace sluice::test {
namespace {

enum Layer : uint8_t { kOutput, kQ, kK, kV, kMerge, kRouterOrGate, kUp, kDown };

sluice_matrix RowOfAll(const std::vector<float>& values) {
  return View(values.data(), 1, static_cast<int64_t>(values.size()));
}

}  // namespace

Transformer::Transformer(Context& context, const TransformerShape& shape, int tokens)
    : logits(shape.words),
      shape_(shape),
      keys_(Values::Gaussian(random_, SLUICE_F16, tokens,
                             int64_t{shape.key_heads} * shape.head_size)),
      values_(keys_.As(SLUICE_F16)),
      x_(shape.width),
      normed_(shape.width),
      branch_(shape.width),
      qkv_(static_cast<size_t>(shape.heads + 2 * shape.key_heads) * shape.head_size),
      angles_(shape.head_size),
      scores_(shape.experts),
      route_weights_(shape.chosen),
      routes_(shape.chosen) {
  const auto draw = [&](int64_t rows, int64_t cols, sluice_dtype dtype) -> const Values& {
    const float scale = 1 / std::sqrt(static_cast<float>(cols));
    return matrices_.emplace_back(Values::Gaussian(random_, dtype, rows, cols, scale));
  };
  const auto layer = [&](int64_t outputs, int64_t inputs, sluice_dtype dtype = SLUICE_Q4_K) {
    layers_.emplace_back(context, draw(outputs, inputs, dtype), nullptr, SLUICE_BORROW,
                         SLUICE_PRECISION_FAST);
  };
  const int64_t queries = int64_t{shape.heads} * shape.head_size;
  layer(shape.words, shape.width);
  for (const int64_t outputs : {queries, keys_.cols(), keys_.cols()}) layer(outputs, shape.width);
  layer(shape.width, queries);
  if (shape.experts != 0) layer(shape.experts, shape.width, SLUICE_F32);
  for (const bool down : {false, false, true}) {
    const int64_t outputs = down ? shape.width : shape.hidden,
                  inputs = down ? shape.hidden : shape.width;
    if (shape.experts == 0) {
      layer(outputs, inputs);
    } else {
      const Values& all = draw(shape.experts * outputs, inputs, SLUICE_Q4_K);
      stacks_.emplace_back(context, all.Slice(0, outputs, 0, inputs), shape.experts, 0, nullptr,
                           SLUICE_BORROW, SLUICE_PRECISION_FAST);
    }
  }
}

// normed = norm(x), after adding the last branch to x.
void Transformer::Norm(Context& context, bool adds) {
  const sluice_matrix x = RowOfAll(x_), branch = RowOfAll(branch_);
  context.RmsNorm(x, RowOfAll(normed_),
                  {1e-6, nullptr, nullptr, adds ? &branch : nullptr, adds ? &x : nullptr});
}

void Transformer::Attend(Context& context) {
  const int64_t size = shape_.head_size, heads = shape_.heads, key_heads = shape_.key_heads;
  float *q = qkv_.data(), *k = q + heads * size, *v = k + key_heads * size;
  context.LinearGroup(
      {&layers_[kQ], &layers_[kK], &layers_[kV]}, RowOfAll(normed_),
      {View(q, 1, heads * size), View(k, 1, keys_.cols()), View(v, 1, keys_.cols())});
  const sluice_matrix each_head = View(q, heads + key_heads, size);
  context.RmsNorm(each_head, each_head, {1e-6});

  const auto cache = [&](const Values& of) {
    return HeadsView(of.Row(0), of.rows(), key_heads, size, 0, 0, of.dtype());
  };
  const sluice_heads queries = HeadsView(q, 1, heads, size);
  auto rope = Defaults<sluice_rope_options>();
  rope.neox = 1;
  context.Rope(RowOfAll(angles_), queries, queries, rope);
  rope.slots = &position_;
  context.Rope(RowOfAll(angles_), HeadsView(k, 1, key_heads, size), cache(keys_), rope);
  context.Scatter(View(v, 1, values_.cols()), &position_, values_);

  AttentionOptions attention;
  attention.end = &end_;
  context.Attention(queries, cache(keys_), cache(values_), queries, attention);
  context.Linear(layers_[kMerge], View(q, 1, heads * size), RowOfAll(branch_));
}

void Transformer::Mix(Context& context) {
  const sluice_matrix x = RowOfAll(normed_), out = RowOfAll(branch_);
  if (shape_.experts == 0) {
    return context.Ffn(SLUICE_SILU, &layers_[kRouterOrGate], layers_[kUp], layers_[kDown], x, out);
  }
  auto router = Defaults<sluice_route_options>();
  router.renormalise = 1;
  context.Linear(layers_[kRouterOrGate], x, RowOfAll(scores_));
  context.Route(RowOfAll(scores_), shape_.chosen, routes_.data(), route_weights_.data(), router);
  context.Experts(SLUICE_SILU, stacks_.data(), stacks_[1], stacks_[2],
                  {shape_.chosen, routes_.data(), route_weights_.data()}, x, out);
}

void Transformer::Token(Context& context) {
  context.Gather(matrices_[kOutput], &word_, RowOfAll(x_));
  context.RopeAngles(&position_, RowOfAll(angles_));
  for (int layer = 0; layer < shape_.layers; ++layer) {
    Norm(context, layer != 0);
    Attend(context);
    Norm(context, true);
    Mix(context);
  }
  Norm(context, true);
  context.Linear(layers_[kOutput], RowOfAll(normed_), RowOfAll(logits));
  context.Scale(RowOfAll(logits), RowOfAll(logits), 1, 30);
}

}  // namespace sluice::test
