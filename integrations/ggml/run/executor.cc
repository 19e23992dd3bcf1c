#include "integrations/ggml/run/executor.h"

#include <algorithm>
#include <optional>

#include "integrations/ggml/graph/advice.h"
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

Status Executor::Run(const Stretch& stretch, Context& context, Graph& graph,
                     const CpuSettings& settings) {
  if (!stretch.recording) {
    Report::Get().CountHandBack();
    const bool whole = stretch.first == 0 && stretch.end == graph.n_nodes;
    return whole ? stock_(backend_, &graph)
                 : ComputeView(stock_, backend_, graph, stretch.first, stretch.end);
  }
  Replay(context, stretch);
  Report::Get().CountRegion(stretch.counts, stretch.recording->phases());
  // ggml asks after each node.
  const bool aborted = threads_.TakeAbort() || (settings.abort_callback != nullptr &&
                                                settings.abort_callback(settings.abort_data));
  return aborted ? kAborted : kSuccess;
}

Status Executor::Compute(Graph& graph) {
  const CpuSettings settings = ReadCpuSettings(backend_);
  if (settings.use_ref || graph.n_nodes == 0) return stock_(backend_, &graph);
  Context& context = ContextWith(settings.threads);
  const bool may_abort = settings.abort_callback != nullptr;
  bool compiled = false;
  const Program& program = programs_.Get(graph, 2 * settings.threads + (may_abort ? 1 : 0), [&] {
    compiled = true;
    AdviseOn(graph);
    return Compile(context, transients_, graph, may_abort);
  });
  Report::Get().CountGraph(compiled);

  threads_.StartGraph();
  std::optional<ScopedThreadPool> pool;
  if (!threads_.has_openmp() && program.size() > 1) pool.emplace(backend_, settings);
  for (const Stretch& stretch : program) {
    const Status status = Run(stretch, context, graph, settings);
    if (status != kSuccess) return status;
  }
  return kSuccess;
}

}  // namespace sluice::ggml
