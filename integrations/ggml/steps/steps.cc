#include "integrations/ggml/steps/steps.h"

#include "integrations/ggml/graph/hints.h"
#include "integrations/ggml/graph/nodes.h"
#include "integrations/ggml/host/graphs.h"

namespace sluice::ggml {

bool Site::IsPrivate(const Tensor& t) const {
  return t.view_src == nullptr && (t.flags & node_flags.output) == 0 && UseCount(graph, t) == 1;
}

const Tensor* Site::Follower(int last, Op op) const {
  if (last + 1 >= limit) return nullptr;
  const Tensor *before = graph.nodes[last], *next = graph.nodes[last + 1];
  const bool follows = OpOf(*next) == op && next->src[0] == before && NeedsCompute(*next);
  return follows && IsPrivate(*before) ? next : nullptr;
}

const StepKind* KindOfStep(const Tensor& node) {
  const Op op = OpOf(node);
  if (op == Op::kRope) return &kRopeStep;
  if (op == Op::kCpy && node.type == kTypeI32) return &kCastStep;
  if (op == Op::kSsmConv) return &kConvolutionStep;
  if (const StepKind* kind = KindOfRecurrence(node)) return kind;
  if (op == Op::kUnary && KindOfPlainUnary(node) != nullptr) return KindOfPlainUnary(node);
  if (op == Op::kMulMat) return HasHint(node) ? &kHadamardStep : nullptr;
  for (const auto find : {KindOfArithmetic, KindOfMove, KindOfRowFunction}) {
    if (const StepKind* kind = find(op)) return kind;
  }
  return nullptr;
}

Tensor* ShrinkMap(TinyGraph& graph, const Tensor& real) {
  const Shape shape{40, 3, 2};
  Tensor* node = graph.Like(real, shape, {graph.Values(SLUICE_F32, shape)});
  if (OpOf(real) != Op::kUnary) SetIfUsed(*node, 0, 0.75f);
  if (OpOf(real) != Op::kUnary) SetIfUsed(*node, 1, 1.25f);
  return node;
}

}  // namespace sluice::ggml
