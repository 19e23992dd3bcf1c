// Runs the operations that claims.h takes.
#ifndef SLUICE_INTEGRATIONS_GGML_COMPUTE_H_
#define SLUICE_INTEGRATIONS_GGML_COMPUTE_H_

#include <ggml.h>

#include <cstdio>
#include <exception>
#include <map>
#include <vector>

#include "integrations/ggml/experts.h"
#include "integrations/ggml/ffn_pattern.h"
#include "integrations/ggml/host_threads.h"
#include "sluice/sluice.hpp"

namespace sluice::ggml {

// Returns compute(). ggml is C, so an exception becomes a message and a status.
template <class Compute>
ggml_status ReportingErrors(const Compute& compute) {
  try {
    return compute();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "sluice: %s\n", error.what());
    return GGML_STATUS_FAILED;
  }
}

// A context for each thread count: llama.cpp has one count for prompts, and one for generation.
class Contexts {
 public:
  // Without a host, the threads are OpenMP's.
  explicit Contexts(HostThreads* host) : host_(host) {}

  // Takes any count that ggml's CPU backend does.
  Context& WithThreads(int threads);

 private:
  HostThreads* host_;
  std::map<int, Context> contexts_;
};

// Runs products and GLUs, each with as many of the nodes after it as one call can cover.
class Runner {
 public:
  // Node `first` must be one that claims.h takes. Returns the index of the first node left to run.
  int RunFrom(Context& context, const ggml_cgraph& graph, int first);

 private:
  void RunFfn(Context& context, const FfnPattern& ffn);
  int RunGroup(Context& context, const ggml_cgraph& graph, int first);

  ExpertRunner experts_;
  std::vector<const ggml_tensor*> group_;
};

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_COMPUTE_H_
