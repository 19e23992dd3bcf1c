// A phase of a layer call is a list of jobs. A job is some weights, the rows that they multiply,
// and what happens to the result. Each job is cut into regions of its results, and each region is a
// task for cpu/threads/worker.h. So threads share the work across jobs and within one. No cut
// changes a bit.
#ifndef SLUICE_CPU_LAYERS_JOBS_H_
#define SLUICE_CPU_LAYERS_JOBS_H_

#include <cstddef>

#include "backend/backend.h"
#include "backend/list_view.h"
#include "backend/matrix.h"
#include "cpu/layers/plan.h"
#include "cpu/layers/tokens.h"
#include "cpu/threads/worker.h"

namespace sluice::cpu {

// Computes f(gate) * up, or f(up) without a gate, and encodes it as the tokens of `down`. The
// results of gate and up are never stored whole: a task computes one region of each, and activates
// it while it is in the core's own cache. Interleaved weights give both in one product.
struct HiddenJob {
  Operand gate;
  Operand up;
  Operand down;
  size_t rows;
};

// Computes out.cols outputs of `layer`, from `first_output` on, and narrows them into `out`.
struct OutputJob {
  Operand layer;
  size_t first_output;  // a multiple of kBlockN
  Matrix out;
};

// One worker's part in the phases of a call. Every worker must pass it equal lists. Jobs have at
// least one row.
class JobRunner {
 public:
  JobRunner(Worker& worker, const WorkerScratch& scratch, size_t threads)
      : worker_(worker), scratch_(scratch), threads_(threads) {}

  void ComputeHidden(const ListView<HiddenJob>& jobs, sluice_activation f, const Gating& gating);
  void ComputeOutputs(const ListView<OutputJob>& jobs);

 private:
  template <class Job, class Compute>
  void ForEachRegion(const ListView<Job>& jobs, const Compute& compute);
  RegionSums Multiply(const Operand& layer, const OutputRegion& region, const std::byte* next,
                      float* sums) const;

  Worker& worker_;
  const WorkerScratch& scratch_;
  size_t threads_;
};

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_LAYERS_JOBS_H_
