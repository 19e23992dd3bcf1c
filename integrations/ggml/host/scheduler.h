// What only ggml's scheduler shows. Sluice has it run a tiny graph on a CPU backend, and watches.
#ifndef SLUICE_INTEGRATIONS_GGML_HOST_SCHEDULER_H_
#define SLUICE_INTEGRATIONS_GGML_HOST_SCHEDULER_H_

#include <cstdint>
#include <optional>

#include "integrations/ggml/host/slots.h"

namespace sluice::ggml {

struct SchedulerFacts {
  // The usage of the buffers in which it puts a graph's own tensors, and that of a new buffer.
  int32_t compute_usage;
  int32_t no_usage;
  // Called before a graph is allocated. Absent in older versions.
  std::optional<Slot<Backend, OptimizeFunction>> graph_optimize;
  // Whether each split gets a new uid, and the views that end at an eval callback's node get 0.
  bool has_uids;
};
inline SchedulerFacts scheduler_facts{};

// Sets scheduler_facts, or throws. `backend` is a stock one, and is freed.
void WatchScheduler(Owned<Backend> backend);

// 0 if it has none.
inline uint64_t UidOf(const Graph& graph) { return scheduler_facts.has_uids ? graph.uid : 0; }

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_HOST_SCHEDULER_H_
