#include "integrations/ggml/compute.h"

#include <algorithm>
#include <optional>
#include <string>

#include "integrations/ggml/claims.h"
#include "integrations/ggml/gates.h"
#include "integrations/ggml/library.h"
#include "integrations/ggml/nodes.h"
#include "integrations/ggml/products.h"
#include "integrations/ggml/report.h"
#include "integrations/ggml/rows.h"
#include "integrations/ggml/versions.h"
#include "integrations/ggml/weights.h"

namespace sluice::ggml {
namespace {

constexpr size_t kLargestGroup = 64;  // that sluice_linear_group takes

// Whether an eval callback may read the inputs of this node. With a callback set, ggml's scheduler
// passes views of its graph that each end at a node that the callback asked for. Such a view has a
// size and a uid of 0; the scheduler's own splits have a uid, and a whole graph has a size.
bool MayBeObserved(const ggml_cgraph& graph, int index) {
  return graph.size == 0 && SLUICE_FIELD_OR(graph, uid, uint64_t{0}) == 0 &&
         index == graph.n_nodes - 1;
}

// The FFN or block of experts that starts at node `first`, if one call can run it in this batch.
std::optional<FfnPattern> FusableFfn(const ggml_cgraph& graph, int first) {
  std::optional<FfnPattern> ffn = MatchFfn(graph, first, graph.n_nodes);
  if (!ffn) return std::nullopt;
  const ggml_tensor& down = *ffn->down.product;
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

bool Overlap(const ggml_tensor& a, const ggml_tensor& b) {
  const auto start = [](const ggml_tensor& t) { return reinterpret_cast<uintptr_t>(t.data); };
  return start(a) < start(b) + ggml_nbytes(&b) && start(b) < start(a) + ggml_nbytes(&a);
}

// Whether `next` can run in one call with the products of this group.
bool CanJoin(const std::vector<const ggml_tensor*>& group, const ggml_tensor& next) {
  const ggml_tensor& first = *group[0];
  if (!SharesInput(first, next) || !NeedsCompute(next) || !WhyDeclineWeight(next).empty()) {
    return false;
  }
  const bool alike = first.op == GGML_OP_MUL_MAT ? IsSingleMatmul(first) && IsSingleMatmul(next)
                                                 : first.src[0]->ne[2] == next.src[0]->ne[2];
  // ggml-alloc keeps all these apart, but a program may place its tensors itself.
  const auto overlaps_next = [&](const ggml_tensor* t) { return Overlap(*t, next); };
  const ggml_tensor& x = *first.src[1];
  return alike && group.size() < kLargestGroup && !Overlap(x, first) && !Overlap(x, next) &&
         std::none_of(group.begin(), group.end(), overlaps_next);
}

}  // namespace

Context& Contexts::WithThreads(int threads) {
  constexpr int kMostThreads = 1024;  // that a context accepts
  // ggml's CPU backend reads 0 or less in the same way.
  threads = threads > 0 ? std::min(threads, kMostThreads) : GGML_DEFAULT_N_THREADS;
  const sluice_context_options options{sizeof(options),
                                       CpuBackend(),
                                       threads,
                                       0,
                                       host_ != nullptr ? HostThreads::ParallelFor : nullptr,
                                       host_};
  Context& context = contexts_.try_emplace(threads, options).first->second;
  // After a fork, a context takes a lent pool to be lost. ggml starts its threads anew.
  if (host_ != nullptr && context.threads() != threads) context = Context(options);
  return context;
}

void Runner::RunFfn(Context& context, const FfnPattern& ffn) {
  Report& report = Report::Get();
  const bool gated = ffn.gate.product != nullptr;
  if (ffn.choices() != nullptr) {
    experts_.RunBlock(context, ffn);
    ++report.expert_blocks;
    if (ffn.router_weights != nullptr) ++report.expert_sums;
  } else {
    std::optional<Weights> gate;
    if (gated) gate = BorrowMatrix(context, ffn.gate);
    context.Ffn(ffn.gating.activation, gate ? &*gate : nullptr, BorrowMatrix(context, ffn.up),
                BorrowMatrix(context, ffn.down), AllRows(ffn.x()), AllRows(*ffn.result),
                ffn.gating.options);
    ++report.fused;
  }
  if (gated && ffn.gate.product != ffn.up.product) report.CountProduct(*ffn.gate.product);
  report.CountProduct(*ffn.up.product);
  report.CountProduct(*ffn.down.product);
  ++report.operations;  // the activation
}

int Runner::RunGroup(Context& context, const ggml_cgraph& graph, int first) {
  group_.assign(1, graph.nodes[first]);
  int end = first + 1;
  while (end < graph.n_nodes && CanJoin(group_, *graph.nodes[end]) && !FusableFfn(graph, end)) {
    group_.push_back(graph.nodes[end++]);
  }
  if (group_[0]->op == GGML_OP_MUL_MAT) {
    RunMatmuls(context, group_);
  } else {
    experts_.RunProducts(context, group_);
  }
  Report& report = Report::Get();
  for (const ggml_tensor* product : group_) report.CountProduct(*product);
  if (group_.size() > 1) ++report.groups;
  return end;
}

int Runner::RunFrom(Context& context, const ggml_cgraph& graph, int first) {
  const ggml_tensor& op = *graph.nodes[first];
  if (const std::optional<FfnPattern> ffn = FusableFfn(graph, first)) {
    RunFfn(context, *ffn);
    return ffn->end;
  }
  if (IsProduct(op)) return RunGroup(context, graph, first);
  RunGlu(context, op);
  ++Report::Get().operations;
  return first + 1;
}

}  // namespace sluice::ggml
