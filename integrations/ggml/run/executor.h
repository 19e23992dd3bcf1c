// Computes the graphs of one CPU backend: on Sluice what claims.h takes, and the rest on ggml.
#ifndef SLUICE_INTEGRATIONS_GGML_RUN_EXECUTOR_H_
#define SLUICE_INTEGRATIONS_GGML_RUN_EXECUTOR_H_

#include <map>

#include "integrations/ggml/host/threads.h"
#include "integrations/ggml/run/program_cache.h"

namespace sluice::ggml {

class Executor {
 public:
  // `stock` is the backend's own function.
  Executor(Backend* backend, ComputeFunction stock)
      : backend_(backend), stock_(stock), threads_(backend, stock) {}

  Status Compute(Graph& graph);

 private:
  // llama.cpp has one count of threads for prompts, and one for generation.
  Context& ContextWith(int threads);

  Status Run(const Stretch& stretch, Context& context, Graph& graph, const CpuSettings& settings);

  Backend* backend_;
  ComputeFunction stock_;
  HostThreads threads_;
  std::map<int, Context> contexts_;
  Transients transients_;
  ProgramCache programs_;
};

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_RUN_EXECUTOR_H_
