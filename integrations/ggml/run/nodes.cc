#include "integrations/ggml/run/nodes.h"

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "integrations/ggml/graph/claims.h"
#include "integrations/ggml/graph/ffn_pattern.h"
#include "integrations/ggml/graph/nodes.h"
#include "integrations/ggml/run/attention.h"
#include "integrations/ggml/run/experts.h"
#include "integrations/ggml/run/products.h"
#include "integrations/ggml/run/rows.h"
#include "integrations/ggml/run/weights.h"
#include "integrations/ggml/steps/steps.h"

namespace sluice::ggml {
namespace {

constexpr size_t kLargestGroup = 64;  // that sluice_linear_group takes

// An eval callback may read the inputs of the node that it asked for, so fusion stops short of
// that.
int LimitOfFusion(const Graph& graph, int limit) {
  return IsObserved(graph) ? std::min(limit, graph.n_nodes - 1) : limit;
}

// The FFN or block of experts that starts at node `first`, if one call can run it in this batch.
std::optional<FfnPattern> FusableFfn(const Graph& graph, int first, int limit) {
  std::optional<FfnPattern> ffn = MatchFfn(graph, first, limit);
  if (!ffn) return std::nullopt;
  const Tensor& down = *ffn->down.product;
  const auto decline = [&](const char* reason) {
    Report::Get().Decline(down, std::string(reason) + ", so its FFN is not fused");
    return std::nullopt;
  };
  if (ffn->end > LimitOfFusion(graph, limit)) ffn = MatchFfn(graph, first, ffn->end - 1);
  if (!ffn) return decline("an eval callback may read its input");
  if (!NeedsCompute(*ffn->result)) return std::nullopt;
  if (UniformRowStride(ffn->x()) == 0) return decline("the tokens are not evenly spaced");
  return ffn;
}

// Whether `next` can run in one call with the products of this group.
bool CanJoin(const std::vector<const Tensor*>& group, const Tensor& next) {
  const Tensor& first = *group[0];
  if (!SharesInput(first, next) || !NeedsCompute(next) || !IsLarge(next) ||
      !IsSingleMatmul(first) || !IsSingleMatmul(next)) {
    return false;
  }
  // ggml-alloc keeps all these apart, but a program may place its tensors itself.
  const auto overlaps_next = [&](const Tensor* t) { return Overlap(*t, next); };
  const Tensor& x = *first.src[1];
  return group.size() < kLargestGroup && !Overlap(x, first) && !Overlap(x, next) &&
         std::none_of(group.begin(), group.end(), overlaps_next);
}

void RecordFfn(Recorder& recorder, const FfnPattern& ffn) {
  Context& context = recorder.context;
  Counts& counts = recorder.counts;
  const bool gated = ffn.gate.product != nullptr;
  if (ffn.choices() != nullptr) {
    RecordBlockOfExperts(recorder, ffn);
    ++counts.expert_blocks;
    if (ffn.router_weights != nullptr) ++counts.expert_sums;
  } else {
    std::optional<Weights> gate;
    if (gated) gate = BorrowMatrix(context, ffn.gate);
    context.Ffn(ffn.gating.activation, gate ? &*gate : nullptr, BorrowMatrix(context, ffn.up),
                BorrowMatrix(context, ffn.down), AllRows(ffn.x()), AllRows(*ffn.result),
                ffn.gating.options);
    ++counts.fused;
  }
  if (gated && ffn.gate.product != ffn.up.product) counts.CountProduct(*ffn.gate.product);
  counts.CountProduct(*ffn.up.product);
  counts.CountProduct(*ffn.down.product);
  ++counts.operations;  // the activation
}

int RecordProducts(Recorder& recorder, const Graph& graph, int first, int limit) {
  std::vector<const Tensor*> group = {graph.nodes[first]};
  int end = first + 1;
  while (end < limit && CanJoin(group, *graph.nodes[end]) && !FusableFfn(graph, end, limit)) {
    group.push_back(graph.nodes[end++]);
  }
  if (OpOf(*group[0]) == Op::kMulMat) {
    RunMatmuls(recorder.context, group);
  } else {
    RecordProductByExperts(recorder, *group[0]);
  }
  for (const Tensor* product : group) recorder.counts.CountProduct(*product);
  if (group.size() > 1) ++recorder.counts.groups;
  return end;
}

}  // namespace

int RecordFrom(Recorder& recorder, const Graph& graph, int first, int limit) {
  const Tensor& node = *graph.nodes[first];
  if (const auto fused = recorder.instead.extract(&node)) {
    fused.mapped()();
    ++recorder.counts.steps;
    recorder.overwritten.insert(node.view_src);
    return first + 1;
  }
  if (const StepKind* kind = KindOfStep(node)) {
    const int covered = kind->record(recorder, {graph, first, LimitOfFusion(graph, limit)});
    recorder.counts.steps += covered;
    recorder.overwritten.insert(graph.nodes[first + covered - 1]->view_src);
    return first + covered;
  }
  if (OpOf(node) == Op::kAttention) {
    RecordAttention(recorder, node);
    return first + 1;
  }
  const std::optional<FfnPattern> ffn = FusableFfn(graph, first, limit);
  if (!ffn) return RecordProducts(recorder, graph, first, limit);
  RecordFfn(recorder, *ffn);
  return ffn->end;
}

}  // namespace sluice::ggml
