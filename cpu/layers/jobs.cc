#include "cpu/layers/jobs.h"

#include <algorithm>
#include <type_traits>

#include "cpu/elementwise.h"
#include "cpu/weights.h"

namespace sluice::cpu {
namespace {

// Enough tasks that the threads finish a phase at about the same time.
constexpr size_t kRegionsPerThread = 8;
// Reading a weight from memory takes about as long as multiplying it by this many rows.
constexpr size_t kRowsPerRead = 8;

// The results of a job, of either kind.
struct Extent {
  // In proportion to the job's time.
  size_t Cost() const { return (rows + kRowsPerRead) * outputs * (inputs + 1); }

  const CpuWeights* read_first;  // the weights with which a task begins
  size_t rows;
  size_t first_output;
  size_t outputs;
  size_t inputs;   // for each output, in all the job's layers
  TileShape tile;  // cuts are at multiples of this
};

Extent ExtentOf(const OutputJob& job) {
  const CpuWeights& layer = *job.layer.weights;
  return {&layer,       job.out.rows, job.first_output,
          job.out.cols, layer.inputs, layer.tile_shape(job.out.rows)};
}

Extent ExtentOf(const HiddenJob& job) {
  const CpuWeights& up = *job.up.weights;
  TileShape tile = up.tile_shape(job.rows);
  // Gate's kernel may have a wider tile, or come from another target.
  if (job.gate)
    tile.outputs = std::max(tile.outputs, job.gate.weights->tile_shape(job.rows).outputs);
  // A region must be whole Int8Blocks of the hidden vector, as each is encoded by one task.
  if (job.down.weights->encoding().encode != nullptr) {
    tile.outputs = std::max(tile.outputs, kInt8BlockValues);
  }
  return {&up, job.rows, 0, up.outputs, job.gate ? 2 * up.inputs : up.inputs, tile};
}

// Cuts a job's results into about `wanted` regions, or into more if they would be too large. It
// cuts by outputs first, since a cut by rows reads the weights again.
class RegionGrid {
 public:
  RegionGrid(const Extent& extent, size_t wanted, size_t max_rows, size_t batch_rows)
      : extent_(extent), batch_rows_(batch_rows), height_(extent.rows) {
    while (width_ > extent.tile.outputs && DivCeil(extent.outputs, width_) < wanted) width_ /= 2;
    across_ = DivCeil(extent.outputs, width_);
    size_ = across_;
    if (extent.rows == 1 || across_ == 0) return;
    const size_t slices = std::max(wanted / (2 * across_), DivCeil(extent.rows, max_rows));
    height_ = std::min(RoundUp(DivCeil(extent.rows, slices), extent.tile.rows), max_rows);
    size_ *= DivCeil(extent.rows, height_);
  }

  size_t size() const { return size_; }

  OutputRegion operator[](size_t index) const {
    const size_t row = index / across_ * height_;
    const size_t output = index % across_ * width_;
    return {row, std::min(height_, extent_.rows - row), extent_.first_output + output,
            std::min(width_, extent_.outputs - output), batch_rows_};
  }

  const std::byte* WeightsOf(size_t index) const {
    return extent_.read_first->WeightsOf((*this)[index]);
  }

 private:
  Extent extent_;
  size_t batch_rows_;
  size_t width_ = kBlockN;
  size_t height_;
  size_t across_;
  size_t size_;
};

// Cuts a job into whole rows.
struct RowGroups {
  size_t size() const { return DivCeil(rows, kRowsPerTask); }

  size_t rows;
};

// Numbers the tasks of a list of jobs, one job after the other, where cut(job) gives a job's tasks.
// A worker claims tasks in rising order, so it only ever walks forward, and needs no table.
template <class Job, class Cut>
class TaskCursor {
 public:
  // `jobs` is not empty.
  TaskCursor(const ListView<Job>& jobs, const Cut& cut)
      : jobs_(jobs), cut_(cut), job_(jobs[0]), tasks_(cut(job_)), size_(tasks_.size()) {
    for (size_t i = 1; i < jobs.size(); ++i) size_ += cut(jobs[i]).size();
  }

  size_t size() const { return size_; }

  // Moves on to the job that has `task`, and returns the task's index among that job's.
  size_t Seek(size_t task) {
    while (task - first_task_ >= tasks_.size()) {
      first_task_ += tasks_.size();
      job_ = jobs_[++index_];
      tasks_ = cut_(job_);
    }
    return task - first_task_;
  }

  const Job& job() const { return job_; }
  const auto& tasks() const { return tasks_; }

 private:
  const ListView<Job>& jobs_;
  const Cut& cut_;
  size_t index_ = 0;
  size_t first_task_ = 0;
  Job job_;
  std::invoke_result_t<Cut, const Job&> tasks_;
  size_t size_;
};

}  // namespace

// One phase. Calls compute(job, region, next) for each region of each job, where `next` is the
// weights to prefetch, as for CpuWeights::Multiply.
template <class Job, class Compute>
void JobRunner::ForEachRegion(const ListView<Job>& jobs, const Compute& compute) {
  // Each job gets tasks in proportion to its cost, so one large job cannot hold up the phase.
  const size_t wanted = threads_ == 1 ? 1 : threads_ * kRegionsPerThread;
  const bool shared = wanted > 1 && jobs.size() > 1;
  size_t cost = 1;
  for (size_t i = 0; shared && i < jobs.size(); ++i) cost += ExtentOf(jobs[i]).Cost();
  const size_t task_cost = DivCeil(cost, wanted);
  const auto cut = [&](const Job& job) {
    const Extent extent = ExtentOf(job);
    return RegionGrid(extent, shared ? DivCeil(extent.Cost(), task_cost) : wanted,
                      scratch_.region_rows, batch_rows_);
  };

  TaskCursor cursor(jobs, cut);
  worker_.Phase(cursor.size(), [&](size_t task) {
    const size_t index = cursor.Seek(task);
    const Job job = cursor.job();
    const OutputRegion region = cursor.tasks()[index];
    // With few rows a task waits on memory, so the worker claims its next task early, to prefetch
    // for it. With many rows or few tasks, that would unbalance the threads by more than it gains.
    const std::byte* next = nullptr;
    if (region.rows <= kFewRows && cursor.size() >= 4 * threads_ &&
        worker_.ClaimNext() < cursor.size()) {
      const size_t next_index = cursor.Seek(worker_.ClaimNext());
      next = cursor.tasks().WeightsOf(next_index);
    }
    compute(job, region, next);
  });
}

void JobRunner::ComputeHidden(const ListView<HiddenJob>& jobs, sluice_activation f,
                              const Gating& gating) {
  if (jobs.size() == 0) return;
  ForEachRegion(jobs, [&](const HiddenJob& job, const OutputRegion& region, const std::byte* next) {
    const Target& target = job.up.weights->target();
    const Map activate =
        job.gate ? GateMap(target, f, gating, SLUICE_F32) : ActivationMap(target, f, SLUICE_F32);
    const Matrix up = job.up.weights->Multiply(
        job.up.tokens, region, job.gate ? job.gate.weights->WeightsOf(region) : next, scratch_.sums,
        scratch_.buffers);
    const Matrix gate = job.gate ? job.gate.weights->Multiply(job.gate.tokens, region, next,
                                                              scratch_.gate_sums, scratch_.buffers)
                                 : up;
    StoreEncoded(job.down.FromRow(region.first_row), region.first_output, up,
                 [&](const Matrix& to) { activate(gate, up, to); });
  });

  // Scaling up tiny rows needs whole rows, so it is a phase of its own.
  const auto cut = [](const HiddenJob& job) { return RowGroups{job.rows}; };
  TaskCursor cursor(jobs, cut);
  worker_.Phase(cursor.size(), [&](size_t task) {
    const size_t row = cursor.Seek(task) * kRowsPerTask;
    const Operand down = cursor.job().down.FromRow(row);
    down.weights->scaler().ScaleUpTinyRows(
        down.tokens, std::min(kRowsPerTask, cursor.job().rows - row), down.weights->inputs);
  });
}

void JobRunner::ComputeOutputs(const ListView<OutputJob>& jobs) {
  if (jobs.size() == 0) return;
  ForEachRegion(jobs, [&](const OutputJob& job, const OutputRegion& region, const std::byte* next) {
    const CpuWeights& layer = *job.layer.weights;
    const Map narrow = NarrowMap(layer.target(), job.out.dtype);
    narrow(layer.Multiply(job.layer.tokens, region, next, scratch_.sums, scratch_.buffers),
           job.out.Rows(region.first_row, region.rows)
               .Cols(region.first_output - job.first_output, region.outputs));
  });
}

}  // namespace sluice::cpu
