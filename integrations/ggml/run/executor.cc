#include "integrations/ggml/run/executor.h"

#include <algorithm>
#include <optional>

#include "integrations/ggml/graph/advice.h"
#include "integrations/ggml/graph/claims.h"
#include "integrations/ggml/graph/nodes.h"
#include "integrations/ggml/host/graphs.h"
#include "integrations/ggml/library.h"

namespace sluice::ggml {

Context& Executor::ContextWith(int threads) {
  constexpr int kMostThreads = 1024;  // that a context accepts
  sluice_context_options options{};
  options.size = sizeof(options);
  options.backend = CpuBackend();
  options.threads = std::min(threads, kMostThreads);
  options.parallel_for = HostThreads::ParallelFor;
  options.pool = &threads_;
  Context& context = contexts_.try_emplace(threads, options).first->second;
  // After a fork, a context takes a lent pool to be lost. ggml starts its threads anew.
  if (context.threads() != options.threads) context = Context(options);
  return context;
}

Status Executor::ComputeOnStock(const Graph& graph, int first, int end) {
  // ggml would wake its threads even for nodes that compute nothing.
  const bool idle = std::all_of(graph.nodes + first, graph.nodes + end,
                                [](const Tensor* op) { return IsView(*op); });
  return idle ? kSuccess : ComputeView(stock_, backend_, graph, first, end);
}

Status Executor::Compute(Graph& graph) {
  const CpuSettings settings = ReadCpuSettings(backend_);
  if (settings.use_ref) return stock_(backend_, &graph);
  AdviseOn(graph);
  std::optional<ScopedThreadPool> pool;
  if (!threads_.has_openmp()) pool.emplace(backend_, settings);
  int pending = 0;  // the first node that has not run
  for (int i = 0; i < graph.n_nodes; i = std::max(i + 1, pending)) {
    const Tensor& op = *graph.nodes[i];
    if (!NeedsCompute(op) || !Takes(op)) continue;
    const Status status = ComputeOnStock(graph, pending, i);
    if (status != kSuccess) return status;
    pending = runner_.RunFrom(ContextWith(settings.threads), graph, i);
    if (threads_.TakeAbort()) return kAborted;
    // ggml asks after each node.
    if (settings.abort_callback != nullptr && settings.abort_callback(settings.abort_data)) {
      return kAborted;
    }
  }
  return pending == 0 ? stock_(backend_, &graph) : ComputeOnStock(graph, pending, graph.n_nodes);
}

}  // namespace sluice::ggml
