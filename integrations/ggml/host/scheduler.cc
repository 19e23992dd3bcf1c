#include "integrations/ggml/host/scheduler.h"

#include <vector>

#include "integrations/ggml/host/binding.h"
#include "integrations/ggml/host/graphs.h"
#include "sluice/sluice.h"

namespace sluice::ggml {
namespace {

struct Seen {
  const Graph* optimized = nullptr;  // only compared: the slot may be for something else
  const Graph* split = nullptr;
  std::vector<uint64_t> uids;  // of each graph that was computed
  int32_t usage = 0;
};
Seen* seen;

Status RecordCompute(Backend* /*backend*/, Graph* graph) {
  seen->split = graph;
  seen->uids.push_back(HasRoomForUid() ? graph->uid : 0);
  seen->usage = ggml_backend_buffer_get_usage(graph->nodes[0]->buffer);
  return kSuccess;
}

// Schedules and computes a graph of one node.
void Schedule(Scheduler* scheduler) {
  const Owned<Arena> arena = SmallArena();
  Tensor* x = ggml_new_tensor_4d(arena.get(), SLUICE_F32, 1, 1, 1, 1);
  Graph* graph = ggml_new_graph_custom(arena.get(), 2, false);
  ggml_build_forward_expand(graph, ggml_add(arena.get(), x, x));
  ggml_backend_sched_graph_compute(scheduler, graph);
  ggml_backend_sched_reset(scheduler);
}

}  // namespace

void WatchScheduler(Owned<Backend> backend) {
  Seen record;
  seen = &record;
  Backend* self = backend.get();
  slot_of.graph_compute.In(self) = RecordCompute;
  // No public function leads to graph_optimize. It has been the last in the table since it was
  // added, so that slot is tried: it must be given the graph that is then computed.
  const Slot<Backend, OptimizeFunction> last{slot_of.device.index - 1};
  const bool may_optimize = last.index > slot_of.graph_compute.index &&
                            last.index != slot_of.free.index &&
                            last.index != slot_of.synchronize.index;
  if (may_optimize) {
    last.In(self) = [](Backend*, Graph* graph, void*) { seen->optimized = graph; };
  }

  constexpr size_t kMostNodes = 16;
  const Owned<Scheduler> scheduler(
      ggml_backend_sched_new(&self, nullptr, 1, kMostNodes, false, false));
  Schedule(scheduler.get());
  Require(record.uids.size() == 1, "scheduler");
  scheduler_facts.graph_optimize.reset();
  if (record.optimized == record.split) scheduler_facts.graph_optimize = last;

  Schedule(scheduler.get());
  const EvalCallback want_all = [](Tensor*, bool, void*) { return true; };
  ggml_backend_sched_set_eval_callback(scheduler.get(), want_all, nullptr);
  Schedule(scheduler.get());
  const std::vector<uint64_t>& uids = record.uids;
  scheduler_facts.has_uids = uids.size() == 3 && uids[0] != 0 && uids[1] > uids[0] && uids[2] == 0;

  const Owned<Buffer> fresh(ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), 1));
  scheduler_facts.no_usage = ggml_backend_buffer_get_usage(fresh.get());
  scheduler_facts.compute_usage = record.usage;
  Require(scheduler_facts.compute_usage != scheduler_facts.no_usage, "usages of buffers");
}

}  // namespace sluice::ggml
