#include "integrations/ggml/run/compute.h"

#include <algorithm>
#include <optional>
#include <string>

#include "integrations/ggml/graph/claims.h"
#include "integrations/ggml/graph/nodes.h"
#include "integrations/ggml/report.h"
#include "integrations/ggml/run/attention.h"
#include "integrations/ggml/run/gates.h"
#include "integrations/ggml/run/products.h"
#include "integrations/ggml/run/rows.h"
#include "integrations/ggml/run/weights.h"

namespace sluice::ggml {
namespace {

constexpr size_t kLargestGroup = 64;  // that sluice_linear_group takes

// Whether an eval callback may read the inputs of this node. With a callback set, ggml's scheduler
// passes views of its graph that each end at a node that the callback asked for. Such a view has a
// size and a uid of 0; the scheduler's own splits have a uid, and a whole graph has a size.
bool MayBeObserved(const Graph& graph, int index) {
  return graph.size == 0 && UidOf(graph) == 0 && index == graph.n_nodes - 1;
}

// The FFN or block of experts that starts at node `first`, if one call can run it in this batch.
std::optional<FfnPattern> FusableFfn(const Graph& graph, int first) {
  std::optional<FfnPattern> ffn = MatchFfn(graph, first, graph.n_nodes);
  if (!ffn) return std::nullopt;
  const Tensor& down = *ffn->down.product;
  const auto decline = [&](const char* reason) {
    Report::Get().Decline(down, std::string(reason) + ", so its FFN is not fused");
    return std::nullopt;
  };
  if (MayBeObserved(graph, ffn->end - 1)) ffn = MatchFfn(graph, first, ffn->end - 1);
  if (!ffn) return decline("an eval callback may read its input");
  if (!NeedsCompute(*ffn->result)) return std::nullopt;
  if (UniformRowStride(ffn->x()) == 0) return decline("the tokens are not evenly spaced");
  return ffn;
}

bool Overlap(const Tensor& a, const Tensor& b) {
  const auto start = [](const Tensor& t) { return reinterpret_cast<uintptr_t>(t.data); };
  return start(a) < start(b) + ggml_nbytes(&b) && start(b) < start(a) + ggml_nbytes(&a);
}

// Whether `next` can run in one call with the products of this group.
bool CanJoin(const std::vector<const Tensor*>& group, const Tensor& next) {
  const Tensor& first = *group[0];
  if (!SharesInput(first, next) || !NeedsCompute(next) || !WhyDeclineWeight(next).empty()) {
    return false;
  }
  const bool alike = OpOf(first) == Op::kMulMat ? IsSingleMatmul(first) && IsSingleMatmul(next)
                                                : first.src[0]->ne[2] == next.src[0]->ne[2];
  // ggml-alloc keeps all these apart, but a program may place its tensors itself.
  const auto overlaps_next = [&](const Tensor* t) { return Overlap(*t, next); };
  const Tensor& x = *first.src[1];
  return alike && group.size() < kLargestGroup && !Overlap(x, first) && !Overlap(x, next) &&
         std::none_of(group.begin(), group.end(), overlaps_next);
}

}  // namespace

void Runner::RunFfn(Context& context, const FfnPattern& ffn) {
  const bool gated = ffn.gate.product != nullptr;
  if (ffn.choices() != nullptr) {
    experts_.RunBlock(context, ffn);
    ++counts_.expert_blocks;
    if (ffn.router_weights != nullptr) ++counts_.expert_sums;
  } else {
    std::optional<Weights> gate;
    if (gated) gate = BorrowMatrix(context, ffn.gate);
    context.Ffn(ffn.gating.activation, gate ? &*gate : nullptr, BorrowMatrix(context, ffn.up),
                BorrowMatrix(context, ffn.down), AllRows(ffn.x()), AllRows(*ffn.result),
                ffn.gating.options);
    ++counts_.fused;
  }
  if (gated && ffn.gate.product != ffn.up.product) counts_.CountProduct(*ffn.gate.product);
  counts_.CountProduct(*ffn.up.product);
  counts_.CountProduct(*ffn.down.product);
  ++counts_.operations;  // the activation
}

int Runner::RunGroup(Context& context, const Graph& graph, int first) {
  group_.assign(1, graph.nodes[first]);
  int end = first + 1;
  while (end < graph.n_nodes && CanJoin(group_, *graph.nodes[end]) && !FusableFfn(graph, end)) {
    group_.push_back(graph.nodes[end++]);
  }
  if (OpOf(*group_[0]) == Op::kMulMat) {
    RunMatmuls(context, group_);
  } else {
    experts_.RunProducts(context, group_);
  }
  for (const Tensor* product : group_) counts_.CountProduct(*product);
  if (group_.size() > 1) ++counts_.groups;
  return end;
}

// The library has the last word, since some of its checks read the operands. The result never
// overlaps an operand, so ggml can start afresh even if some streams have run.
bool Runner::TryAttention(Context& context, const Tensor& op) {
  try {
    RunAttention(context, op);
  } catch (const Error& error) {
    Report::Get().Decline(op, error.what());
    return false;
  }
  ++counts_.attentions;
  if (op.src[kQ]->ne[3] > 1) ++counts_.attentions_of_streams;
  if (op.src[kKeys] != nullptr) ++counts_.attentions_of_key_lists;
  return true;
}

int Runner::RunFrom(Context& context, const Graph& graph, int first) {
  const Tensor& op = *graph.nodes[first];
  if (const std::optional<FfnPattern> ffn = FusableFfn(graph, first)) {
    RunFfn(context, *ffn);
    return ffn->end;
  }
  if (IsProduct(op)) return RunGroup(context, graph, first);
  if (OpOf(op) == Op::kAttention) return TryAttention(context, op) ? first + 1 : first;
  if (OpOf(op) != Op::kGlu) return first;
  RunGlu(context, op);
  ++counts_.operations;
  return first + 1;
}

}  // namespace sluice::ggml
