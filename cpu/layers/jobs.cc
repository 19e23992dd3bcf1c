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

// A wide kernel gains more from long rows of weights than from an even finish.
constexpr size_t kRegionsPerWideRegion = 4;

// The results of a job, of either kind.
struct Extent {
  Extent(const Operand& layer, size_t job_rows, size_t first, size_t count)
      : read_first(layer),
        rows(job_rows),
        first_output(first),
        outputs(count),
        tile_rows(layer.weights->kernel(rows).tile_rows) {
    Add(*layer.weights);
  }

  // Counts one more layer, of which each task computes the same region.
  void Add(const CpuWeights& layer) {
    const MatmulKernel& kernel = layer.kernel(rows);
    inputs += layer.inputs;
    tile_outputs = std::max(tile_outputs, kernel.tile_vectors * layer.target().lanes);
    wide = wide && kernel.wide;
  }

  // In proportion to the job's time.
  size_t Cost() const { return (rows + kRowsPerRead) * outputs * (inputs + 1); }

  Operand read_first;  // the weights with which a task begins
  size_t rows;
  size_t first_output;
  size_t outputs;
  size_t tile_rows;  // cuts are at multiples of this and of tile_outputs
  size_t tile_outputs = 1;
  size_t inputs = 0;  // for each output, in all the job's layers
  bool wide = true;
};

bool HasOwnGate(const HiddenJob& job) { return job.gate && !job.up.weights->interleaved; }

Extent ExtentOf(const OutputJob& job) {
  return {job.layer, job.out.rows, job.first_output, job.out.cols};
}

Extent ExtentOf(const HiddenJob& job) {
  const CpuWeights& up = *job.up.weights;
  Extent extent(job.up, job.rows, 0, up.outputs);
  if (HasOwnGate(job)) extent.Add(*job.gate.weights);
  // A region must be whole Int8Blocks of the hidden vector, as each is encoded by one task.
  if (job.down.weights->encoding().encode != nullptr) {
    extent.tile_outputs =
        std::max(extent.tile_outputs, kInt8BlockValues * (up.interleaved ? 2 : 1));
  }
  return extent;
}

// Cuts a job's results into about `wanted` regions, or into more if they would be too large. It
// cuts by outputs first, since a cut by rows reads the weights again.
class RegionGrid {
 public:
  RegionGrid(const Extent& extent, size_t wanted, size_t max_rows)
      : extent_(extent), width_(WidthFor(extent, wanted)), height_(extent.rows) {
    across_ = DivCeil(extent.outputs, width_);
    size_ = across_;
    if (extent.rows == 1 || across_ == 0 || width_ > kBlockN) return;
    const size_t slices = std::max(wanted / (2 * across_), DivCeil(extent.rows, max_rows));
    height_ = std::min(RoundUp(DivCeil(extent.rows, slices), extent.tile_rows), max_rows);
    size_ *= DivCeil(extent.rows, height_);
  }

  size_t size() const { return size_; }

  OutputRegion operator[](size_t index) const {
    const size_t row = index / across_ * height_;
    const size_t output = index % across_ * width_;
    return {row, std::min(height_, extent_.rows - row), extent_.first_output + output,
            std::min(width_, extent_.outputs - output), extent_.rows};
  }

  const std::byte* WeightsOf(size_t index) const {
    return extent_.read_first.WeightsOf((*this)[index]);
  }

 private:
  static size_t WidthFor(const Extent& extent, size_t wanted) {
    if (extent.wide && 2 * extent.rows <= kMaxWideRows) {
      const size_t blocks = DivCeil(extent.outputs, kBlockN);
      const size_t regions = std::max(DivCeil(wanted, kRegionsPerWideRegion),
                                      DivCeil(blocks, kMaxWideRows / extent.rows));
      if (regions < blocks) return DivCeil(blocks, regions) * kBlockN;
    }
    size_t width = kBlockN;
    while (width > extent.tile_outputs && DivCeil(extent.outputs, width) < wanted) width /= 2;
    return width;
  }

  Extent extent_;
  size_t width_;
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
                      scratch_.region_rows);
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

RegionSums JobRunner::Multiply(const Operand& layer, const OutputRegion& region,
                               const std::byte* next, float* sums) const {
  return layer.weights->Multiply(layer.matrix, layer.tokens, region, next, sums, scratch_.buffers);
}

void JobRunner::ComputeHidden(const ListView<HiddenJob>& jobs, sluice_activation f,
                              const Gating& gating) {
  if (jobs.size() == 0) return;
  ForEachRegion(jobs, [&](const HiddenJob& job, const OutputRegion& region, const std::byte* next) {
    const Target& target = job.up.weights->target();
    const Map activate =
        job.gate ? GateMap(target, f, gating, SLUICE_F32) : ActivationMap(target, f, SLUICE_F32);
    const RegionSums ups = Multiply(
        job.up, region, HasOwnGate(job) ? job.gate.WeightsOf(region) : next, scratch_.sums);
    const RegionSums gates =
        HasOwnGate(job) ? Multiply(job.gate, region, next, scratch_.gate_sums) : ups;
    for (size_t output = 0; output < region.outputs; output += kBlockN) {
      Matrix gate = gates.From(output), up = ups.From(output);
      size_t col = region.first_output + output;
      if (job.up.weights->interleaved) {
        gate = RegionSums{scratch_.gate_sums, up.rows, up.cols / 2}.From(0);
        Deinterleave(up, gate);
        up.cols /= 2;
        col /= 2;
      }
      StoreEncoded(job.down.FromRow(region.first_row), col, up,
                   [&](const Matrix& to) { activate(gate, up, to); });
    }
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
    const Map narrow = NarrowMap(job.layer.weights->target(), job.out.dtype);
    const RegionSums sums = Multiply(job.layer, region, next, scratch_.sums);
    const Matrix rows = job.out.Rows(region.first_row, region.rows);
    for (size_t output = 0; output < region.outputs; output += kBlockN) {
      const Matrix block = sums.From(output);
      narrow(block, rows.Cols(region.first_output - job.first_output + output, block.cols));
    }
  });
}

}  // namespace sluice::cpu
