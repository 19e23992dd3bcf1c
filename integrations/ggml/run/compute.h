// Runs the operations that claims.h takes.
#ifndef SLUICE_INTEGRATIONS_GGML_RUN_COMPUTE_H_
#define SLUICE_INTEGRATIONS_GGML_RUN_COMPUTE_H_

#include <vector>

#include "integrations/ggml/graph/ffn_pattern.h"
#include "integrations/ggml/host/ggml.h"
#include "integrations/ggml/report.h"
#include "integrations/ggml/run/experts.h"
#include "sluice/sluice.hpp"

namespace sluice::ggml {

// Runs each node with as many of the nodes after it as one call can cover.
class Runner {
 public:
  explicit Runner(Counts& counts) : counts_(counts) {}

  // Returns the index of the first node left to run, which is `first` if Sluice cannot run that.
  int RunFrom(Context& context, const Graph& graph, int first);

 private:
  void RunFfn(Context& context, const FfnPattern& ffn);
  int RunGroup(Context& context, const Graph& graph, int first);
  bool TryAttention(Context& context, const Tensor& op);

  Counts& counts_;
  ExpertRunner experts_;
  std::vector<const Tensor*> group_;
};

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_RUN_COMPUTE_H_
