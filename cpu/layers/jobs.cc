#include "cpu/layers/jobs.h"

#include <algorithm>
#include <optional>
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

  const Extent& extent() const { return extent_; }

  // What a worker that starts at that region will read first, if that is one stretch of memory.
  Upcoming UpcomingFrom(size_t index, size_t regions) const {
    const CpuWeights& layer = *extent_.read_first.weights;
    if (extent_.rows > kFewRows || layer.transposed) return {};
    const OutputRegion region = (*this)[index];
    const size_t outputs = std::min(regions * width_, layer.outputs - region.first_output);
    return {WeightsOf(index), outputs * BytesOf(layer.dtype, layer.inputs)};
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
// The tasks of a range are neighbours, so a worker walks from one to the next, and needs no table.
template <class Job, class Cut>
class TaskCursor {
 public:
  // `jobs` is not empty.
  TaskCursor(const JobList<Job>& jobs, const Cut& cut)
      : jobs_(jobs.at), cut_(cut), job_(jobs_[0]), tasks_(cut(job_)), size_(tasks_.size()) {
    for (size_t i = 1; i < jobs.size(); ++i) size_ += cut(jobs_[i]).size();
  }

  size_t size() const { return size_; }

  // Moves on to the job that has `task`, and returns the task's index among that job's.
  size_t Seek(size_t task) {
    while (task < first_task_) {
      job_ = jobs_[--index_];
      tasks_ = cut_(job_);
      first_task_ -= tasks_.size();
    }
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
  const Cut cut_;
  size_t index_ = 0;
  size_t first_task_ = 0;
  Job job_;
  std::invoke_result_t<Cut, const Job&> tasks_;
  size_t size_;
};

// Gives each job tasks in proportion to its cost, so that one large job cannot hold up the phase.
template <class Job>
class GridCutter {
 public:
  GridCutter(const JobList<Job>& jobs, const LayerScratch& scratch)
      : wanted_(scratch.threads == 1 ? 1 : scratch.threads * kRegionsPerThread),
        max_rows_(scratch.region_rows) {
    if (wanted_ == 1 || jobs.size() == 1) return;
    size_t cost = 1;
    for (size_t i = 0; i < jobs.size(); ++i) cost += ExtentOf(jobs.at[i]).Cost();
    task_cost_ = DivCeil(cost, wanted_);
  }

  RegionGrid operator()(const Job& job) const {
    const Extent extent = ExtentOf(job);
    return {extent, task_cost_ != 0 ? DivCeil(extent.Cost(), task_cost_) : wanted_, max_rows_};
  }

 private:
  size_t wanted_;
  size_t max_rows_;
  size_t task_cost_ = 0;  // 0 if each job is cut alone
};

}  // namespace

// One phase. Calls compute(job, region, next) for each region of each job, where `next` is the
// weights to prefetch, as for CpuWeights::Multiply.
template <class Job, class Compute>
void JobRunner::ForEachRegion(const JobList<Job>& jobs, const Compute& compute) {
  std::optional<TaskCursor<Job, GridCutter<Job>>> cursor;
  const auto count = [&] {
    if (!cursor && jobs.size() != 0) cursor.emplace(jobs, GridCutter<Job>(jobs, scratch_));
    return cursor ? cursor->size() : 0;
  };
  const auto run = [&](size_t task) {
    count();
    const size_t index = cursor->Seek(task);
    const Job job = cursor->job();
    const OutputRegion region = cursor->tasks()[index];
    worker_.Note(region.rows * region.outputs * cursor->tasks().extent().inputs,
                 cursor->tasks().WeightsOf(index));
    // With few rows a task waits on memory, so it prefetches for the next.
    const std::byte* next = nullptr;
    if (region.rows <= kFewRows && worker_.ContinuesInOrder()) {
      const size_t next_index = cursor->Seek(task + 1);
      next = cursor->tasks().WeightsOf(next_index);
    }
    compute(job, region, next);
  };
  if (jobs.late_count != nullptr) return worker_.Phase(count, run);

  const size_t tasks = count(), first = worker_.FirstTaskOf(tasks);
  Upcoming upcoming;
  if (scratch_.threads > 1 && first < tasks) {
    const size_t index = cursor->Seek(first);
    upcoming = cursor->tasks().UpcomingFrom(index, DivCeil(tasks, scratch_.threads));
  }
  worker_.Phase(tasks, run, upcoming);
}

RegionSums JobRunner::Multiply(const Operand& layer, const OutputRegion& region,
                               const std::byte* next, float* sums) const {
  return layer.weights->Multiply(layer.matrix, layer.tokens, region, next, sums, scratch_.buffers);
}

void JobRunner::ComputeHidden(const JobList<HiddenJob>& jobs, sluice_activation f,
                              const Gating& gating) {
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
  ScaleUpHidden(jobs);
}

// Scaling up tiny rows needs whole rows, so it comes after. For few, the leader does it alone.
void JobRunner::ScaleUpHidden(const JobList<HiddenJob>& jobs) {
  const auto scale = [&](const HiddenJob& job, size_t row, size_t rows) {
    const Operand down = job.down.FromRow(row);
    worker_.Note(rows * down.weights->inputs / kInt8BlockValues);
    down.weights->scaler().ScaleUpTinyRows(down.tokens, rows, down.weights->inputs);
  };
  const auto cut = [](const HiddenJob& job) { return RowGroups{job.rows}; };
  std::optional<TaskCursor<HiddenJob, decltype(cut)>> cursor;
  const auto count = [&] {
    size_t rows = 0;
    for (size_t i = 0; i < jobs.size(); ++i) rows += jobs.at[i].rows;
    if (rows > kFewRows) return cursor.emplace(jobs, cut).size();
    for (size_t i = 0; i < jobs.size(); ++i) scale(jobs.at[i], 0, jobs.at[i].rows);
    return size_t{0};
  };
  // No worker need wait here if the shapes show that there are few.
  if (scratch_.block_slots <= kFewRows) return worker_.Alone(count);
  worker_.Phase(count, [&](size_t task) {
    if (!cursor) cursor.emplace(jobs, cut);
    const size_t row = cursor->Seek(task) * kRowsPerTask;
    scale(cursor->job(), row, std::min(kRowsPerTask, cursor->job().rows - row));
  });
}

void JobRunner::ComputeOutputs(const JobList<OutputJob>& jobs) {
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
