// A call is one parallel region. The tokens go through it in blocks of rows, each in three phases:
//
//   LoadInputs      x, widened to f32              -> inputs
//   ComputeHidden   f(gate(inputs)) * up(inputs)   -> hidden
//   ComputeOutput   down(hidden), narrowed         -> out
//
// A linear layer skips the second phase. Inputs and hidden are stored in the InputEncoding of the
// layer that reads them, so each is rounded once. The results of gate and up are never stored
// whole: a task computes one region of each, and activates it while it is in the core's own cache.
// Each of the first two phases ends by scaling up rows that have tiny values: see row_scaling.h.

#include "cpu/layers.h"

#include <algorithm>
#include <utility>

#include "cpu/elementwise.h"
#include "cpu/weights.h"

namespace sluice::cpu {
namespace {

// With this many rows, one K block of the tokens and a region's sums stay in a 512 KiB L2 cache.
// The weights are read from memory once for each row block, which is then a small share of the
// time.
constexpr size_t kMaxBlockRows = 264;
// Wide layers get fewer rows in a block, to keep inputs and hidden within this size.
constexpr size_t kMaxTokenBytes = size_t{32} << 20;
// Enough tasks that the threads finish a phase at about the same time.
constexpr size_t kRegionsPerThread = 8;
// In the phases that work on whole rows.
constexpr size_t kRowsPerTask = 8;
// A smaller call does not repay waking the other threads.
constexpr size_t kParallelMultiplyAdds = size_t{1} << 17;

// One row of a worker's `sums` and `gate_sums`.
constexpr size_t kSumsRowBytes = 2 * kBlockN * sizeof(float);

const CpuWeights* OnCpu(const Weights* weights) { return static_cast<const CpuWeights*>(weights); }

// Stores f32 values in `tokens` from input `first_col` on, in `encoding`. produce(matrix) must
// write the values to `matrix`. That is `tokens` itself if they are f32. Otherwise it is `staging`,
// which is then encoded. Either way, it has the shape of `staging`.
template <class Produce>
void StoreEncoded(const InputEncoding& encoding, const Tokens& tokens, size_t first_col,
                  Matrix staging, const Produce& produce) {
  if (encoding.encode == nullptr) {
    staging.data = reinterpret_cast<std::byte*>(tokens.FloatAt(0, first_col));
    staging.stride = tokens.row_bytes;
  }
  produce(staging);
  if (encoding.encode != nullptr) encoding.encode(staging, tokens, first_col);
}

// Cuts one layer's results for a row block into regions, one for each task. It cuts by outputs
// first, and by rows too if that gives the threads too few tasks. No cut changes a result.
class RegionGrid {
 public:
  RegionGrid(size_t batch_rows, size_t rows, size_t outputs, TileShape tile_shape, size_t threads)
      : batch_rows_(batch_rows), rows_(rows), outputs_(outputs) {
    const size_t wanted = threads == 1 ? 1 : threads * kRegionsPerThread;
    while (width_ > tile_shape.outputs && DivCeil(outputs, width_) < wanted) width_ /= 2;
    across_ = DivCeil(outputs, width_);
    const size_t slices = std::max<size_t>(1, wanted / std::max<size_t>(1, 2 * across_));
    height_ = RoundUp(DivCeil(rows, slices), tile_shape.rows);
  }

  size_t size() const { return across_ * DivCeil(rows_, height_); }

  OutputRegion operator[](size_t index) const {
    const size_t row = index / across_ * height_;
    const size_t output = index % across_ * width_;
    return {row, std::min(height_, rows_ - row), output, std::min(width_, outputs_ - output),
            batch_rows_};
  }

 private:
  size_t batch_rows_;
  size_t rows_;
  size_t outputs_;
  size_t width_ = kBlockN;
  size_t height_;
  size_t across_;
};

class Call {
 public:
  Call(const Team& team, const Ffn& ffn, const Matrix& x, const Matrix& out)
      : ffn_(ffn),
        gate_(OnCpu(ffn.gate)),
        up_(OnCpu(ffn.up)),
        down_(*OnCpu(ffn.down)),
        first_(up_ != nullptr ? *up_ : down_),
        gate_has_own_inputs_(gate_ != nullptr &&
                             gate_->encoding().encode != first_.encoding().encode),
        hidden_cols_(up_ != nullptr ? up_->outputs : 0),
        x_(x),
        out_(out),
        team_(team.If(MultiplyAdds() >= kParallelMultiplyAdds)) {}

  void Run(Buffer& scratch) {
    Allocate(scratch);
    team_.Run([&](Worker& worker) {
      for (size_t row = 0; row < x_.rows; row += block_rows_) {
        const size_t rows = std::min(block_rows_, x_.rows - row);
        LoadInputs(worker, x_.Rows(row, rows));
        if (up_ != nullptr) ComputeHidden(worker, rows);
        ComputeOutput(worker, out_.Rows(row, rows));
      }
    });
  }

 private:
  struct WorkerScratch {
    WeightBuffers* buffers;
    float* sums;
    float* gate_sums;
  };

  size_t MultiplyAdds() const {
    const size_t weights = down_.outputs * down_.inputs + hidden_cols_ * x_.cols;
    return SaturatingMulAdd(x_.rows, weights);
  }

  size_t WorkerScratchBytes() const { return sizeof(WeightBuffers) + block_rows_ * kSumsRowBytes; }

  WorkerScratch ScratchOf(const Worker& worker) const {
    auto* buffers =
        reinterpret_cast<WeightBuffers*>(worker_scratch_ + worker.index() * WorkerScratchBytes());
    auto* sums = reinterpret_cast<float*>(buffers + 1);
    return {buffers, sums, sums + block_rows_ * kBlockN};
  }

  // The bytes in one token of `cols` inputs, in the encoding of `reader`, plus `more`.
  static size_t TokenBytes(const CpuWeights& reader, size_t cols, size_t more = 0) {
    return SaturatingMulAdd(DivCeil(cols, kBlockK), reader.encoding().row_bytes, more);
  }

  void Allocate(Buffer& scratch) {
    size_t row_bytes = TokenBytes(first_, x_.cols, TokenBytes(down_, hidden_cols_));
    if (gate_has_own_inputs_) row_bytes = TokenBytes(*gate_, x_.cols, row_bytes);
    const size_t sums_row_bytes = team_.size() * kSumsRowBytes;

    // Row blocks of about equal height, in whole tiles.
    const size_t tile_rows = down_.tile_shape(x_.rows).rows;
    const size_t fitting = kMaxTokenBytes / SaturatingMulAdd(1, row_bytes, sums_row_bytes);
    const size_t most =
        std::max(std::min(fitting, kMaxBlockRows) / tile_rows, size_t{1}) * tile_rows;
    block_rows_ = std::min(x_.rows, RoundUp(DivCeil(x_.rows, DivCeil(x_.rows, most)), tile_rows));

    // If `out` overlaps other rows of x, one row block's results could overwrite a later block's
    // inputs. Then x is copied first.
    const bool copy_x = block_rows_ < x_.rows && CrossesRows(x_, out_);
    size_t bytes = SaturatingMulAdd(block_rows_, row_bytes, team_.size() * WorkerScratchBytes());
    if (copy_x) bytes = SaturatingMulAdd(x_.rows, x_.RowBytes(), bytes);
    scratch.Reserve(bytes, "scratch");

    worker_scratch_ = scratch.data();
    std::byte* next = worker_scratch_ + team_.size() * WorkerScratchBytes();
    const auto take = [&](const CpuWeights& reader, size_t cols, bool* scaled_up) {
      const size_t pitch = reader.encoding().row_bytes;
      return Tokens{std::exchange(next, next + block_rows_ * TokenBytes(reader, cols)), pitch,
                    block_rows_ * pitch, scaled_up};
    };
    inputs_ = take(first_, x_.cols, scaled_up_[0]);
    gate_inputs_ = gate_has_own_inputs_ ? take(*gate_, x_.cols, scaled_up_[1]) : inputs_;
    hidden_ = take(down_, hidden_cols_, scaled_up_[2]);
    if (copy_x) {
      const Matrix copy{next, x_.rows, x_.cols, x_.RowBytes(), x_.dtype};
      CopyRows(x_, copy);
      x_ = copy;
    }
  }

  void LoadInputs(Worker& worker, const Matrix& x) const {
    const Map widen = WidenMap(down_.target(), x.dtype);
    auto* scratch = reinterpret_cast<std::byte*>(ScratchOf(worker).buffers->unpacked);
    worker.Phase(DivCeil(x.rows, kRowsPerTask), [&](size_t task) {
      const size_t row = task * kRowsPerTask;
      const size_t rows = std::min(kRowsPerTask, x.rows - row);
      for (size_t col = 0; col < x.cols; col += kBlockK) {
        const Matrix staging{scratch, rows, std::min(kBlockK, x.cols - col),
                             kBlockK * sizeof(float)};
        const auto load = [&](const Matrix& to) {
          widen(x.Rows(row, rows).Cols(col, to.cols), to);
        };
        StoreEncoded(first_.encoding(), inputs_.FromRow(row), col, staging, load);
        if (gate_has_own_inputs_)
          StoreEncoded(gate_->encoding(), gate_inputs_.FromRow(row), col, staging, load);
      }
      first_.scaler().ScaleUpTinyRows(inputs_.FromRow(row), rows, x.cols);
      if (gate_has_own_inputs_)
        gate_->scaler().ScaleUpTinyRows(gate_inputs_.FromRow(row), rows, x.cols);
    });
  }

  // Returns the weights of this worker's next task, or null. With few rows a task waits on memory,
  // so the worker claims its next task early, to prefetch for it. With many rows or few tasks,
  // claiming early would unbalance the threads by more than it gains.
  const std::byte* NextWeights(Worker& worker, const RegionGrid& regions,
                               const CpuWeights& weights) const {
    if (x_.rows > kFewRows || regions.size() < 4 * team_.size()) return nullptr;
    const size_t next = worker.ClaimNext();
    return next < regions.size() ? weights.WeightsOf(regions[next]) : nullptr;
  }

  void ComputeHidden(Worker& worker, size_t rows) const {
    TileShape tile_shape = up_->tile_shape(rows);
    // In an "auto" context, gate may come from another target, with wider panels.
    if (gate_ != nullptr)
      tile_shape.outputs = std::max(tile_shape.outputs, gate_->tile_shape(rows).outputs);
    // A region must be whole Int8Blocks of the hidden vector, as each is encoded by one task.
    if (down_.encoding().encode != nullptr)
      tile_shape.outputs = std::max(tile_shape.outputs, kInt8BlockValues);
    const Target& target = up_->target();
    const Map activate = gate_ != nullptr ? GateMap(target, ffn_.f, ffn_.gating, SLUICE_F32)
                                          : ActivationMap(target, ffn_.f, SLUICE_F32);
    const WorkerScratch own = ScratchOf(worker);
    const RegionGrid regions(x_.rows, rows, hidden_cols_, tile_shape, team_.size());
    worker.Phase(regions.size(), [&](size_t index) {
      const OutputRegion region = regions[index];
      const std::byte* next = NextWeights(worker, regions, *up_);
      const Matrix up =
          up_->Multiply(inputs_, region, gate_ != nullptr ? gate_->WeightsOf(region) : next,
                        own.sums, own.buffers);
      const Matrix gate =
          gate_ != nullptr ? gate_->Multiply(gate_inputs_, region, next, own.gate_sums, own.buffers)
                           : up;
      StoreEncoded(down_.encoding(), hidden_.FromRow(region.first_row), region.first_output, up,
                   [&](const Matrix& to) { activate(gate, up, to); });
    });
    // This needs whole rows, so it waits for all the regions.
    worker.Phase(DivCeil(rows, kRowsPerTask), [&](size_t task) {
      const size_t row = task * kRowsPerTask;
      down_.scaler().ScaleUpTinyRows(hidden_.FromRow(row), std::min(kRowsPerTask, rows - row),
                                     hidden_cols_);
    });
  }

  void ComputeOutput(Worker& worker, const Matrix& out) const {
    const Tokens& tokens = up_ != nullptr ? hidden_ : inputs_;
    const Map narrow = NarrowMap(down_.target(), out.dtype);
    const WorkerScratch own = ScratchOf(worker);
    const RegionGrid regions(x_.rows, out.rows, out.cols, down_.tile_shape(out.rows), team_.size());
    worker.Phase(regions.size(), [&](size_t index) {
      const OutputRegion region = regions[index];
      narrow(down_.Multiply(tokens, region, NextWeights(worker, regions, down_), own.sums,
                            own.buffers),
             out.Rows(region.first_row, region.rows).Cols(region.first_output, region.outputs));
    });
  }

  const Ffn& ffn_;
  const CpuWeights* gate_;
  const CpuWeights* up_;
  const CpuWeights& down_;
  const CpuWeights& first_;   // the layer that reads x: up, or down if there is no up
  bool gate_has_own_inputs_;  // whether gate reads x in another encoding than up
  size_t hidden_cols_;
  Matrix x_;
  Matrix out_;
  Team team_;

  size_t block_rows_ = 0;
  std::byte* worker_scratch_ = nullptr;
  Tokens inputs_{};
  Tokens gate_inputs_{};
  Tokens hidden_{};
  bool scaled_up_[3][kMaxBlockRows];  // for those three
};

}  // namespace

size_t MaxLayerScratch(const Team& team, size_t rows, size_t cols) {
  // Inputs, gate's own inputs and hidden, in the widest encoding, and each worker's sums.
  const size_t row_bytes = SaturatingMulAdd(DivCeil(cols, kBlockK), 3 * InputEncoding().row_bytes,
                                            team.size() * kSumsRowBytes);
  const size_t blocked =
      std::min(SaturatingMulAdd(std::min(rows, kMaxBlockRows), row_bytes),
               std::max(kMaxTokenBytes, SaturatingMulAdd(kMaxTileRows, row_bytes)));
  const size_t with_buffers = SaturatingMulAdd(team.size(), sizeof(WeightBuffers), blocked);
  return SaturatingMulAdd(rows, SaturatingMulAdd(cols, sizeof(float)),
                          with_buffers);  // x's copy
}

void RunLayers(const Team& team, Buffer& scratch, const Ffn& ffn, const Matrix& x,
               const Matrix& out) {
  Call(team, ffn, x, out).Run(scratch);
}

}  // namespace sluice::cpu
