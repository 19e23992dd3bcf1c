// A phase of a layer call is a list of jobs. A job is some weights, the rows that they multiply,
// and what happens to the result. Each job is cut into regions of its results, and each region is a
// task for cpu/threads/worker.h. So threads share the work across jobs and within one. No cut
// changes a bit.
#ifndef SLUICE_CPU_LAYERS_JOBS_H_
#define SLUICE_CPU_LAYERS_JOBS_H_

#include <cstddef>
#include <cstdint>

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

// The jobs of a phase. Each has at least one row.
template <class Job>
struct JobList {
  // Job i is at(i). `late_count` is set if the leader writes their number during the stage. Then
  // neither that nor `at` may be used outside a task, and `at` gives only a bound on the number.
  size_t size() const { return late_count != nullptr ? *late_count : at.size(); }

  ListView<Job> at;
  const uint32_t* late_count = nullptr;
};

// One worker's part in the phases of a stage. Every worker must pass it equal lists.
class JobRunner {
 public:
  JobRunner(Worker& worker, const LayerScratch& scratch) : worker_(worker), scratch_(scratch) {}

  void ComputeHidden(const JobList<HiddenJob>& jobs, sluice_activation f, const Gating& gating);
  void ComputeOutputs(const JobList<OutputJob>& jobs);

 private:
  template <class Job, class Compute>
  void ForEachRegion(const JobList<Job>& jobs, const Compute& compute);
  void ScaleUpHidden(const JobList<HiddenJob>& jobs);
  RegionSums Multiply(const Operand& layer, const OutputRegion& region, const std::byte* next,
                      float* sums) const;

  Worker& worker_;
  const LayerScratch& scratch_;
};

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_LAYERS_JOBS_H_
