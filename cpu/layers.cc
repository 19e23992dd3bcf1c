// A call is one parallel region. Tokens go through it in row blocks, each in three phases:
//
//   load     x, widened to f32                            -> inputs
//   expand   f(gate(inputs)) * up(inputs), patch by patch -> hidden
//   project  down(hidden), narrowed                       -> out
//
// Inputs and hidden are kept in the Encoding of the layer that reads them, so each is rounded once.
// A linear layer has no second phase. Gate and up exist only as one patch in a core's own cache.

#include "cpu/layers.h"

#include <algorithm>
#include <utility>

#include "cpu/elementwise.h"
#include "cpu/weights.h"

namespace sluice::cpu {
namespace {

// One block of a row block's tokens, and a patch's sums, stay in a 512 KiB L2 cache. Weights are
// read from memory once a row block, which at this height is a small share of the time.
constexpr size_t kMaxBlockRows = 264;
// Wide layers get lower row blocks, to keep inputs and hidden within this.
constexpr size_t kMaxTokenBytes = size_t{32} << 20;
// Patches are small enough that threads finish a phase at about the same time.
constexpr size_t kPatchesPerThread = 8;
constexpr size_t kRowsPerLoad = 8;
constexpr size_t kParallelMultiplyAdds = size_t{1} << 17;

// A desk's two sums, for each row.
constexpr size_t kDeskRowBytes = 2 * kGroup * sizeof(float);

const CpuWeights* OnCpu(const Weights* weights) { return static_cast<const CpuWeights*>(weights); }

// Has produce(matrix) write `part` as f32, and leaves it in `tokens` from `first_col` on. `part` is
// scratch, for where that takes an encoding.
template <class Produce>
void Deliver(const Encoding& encoding, const Tokens& tokens, size_t first_col, Matrix part,
             const Produce& produce) {
  if (encoding.encode == nullptr) {
    part.data = reinterpret_cast<std::byte*>(tokens.At(0, first_col));
    part.stride = tokens.row_bytes;
  }
  produce(part);
  if (encoding.encode != nullptr) encoding.encode(part, tokens, first_col);
}

// Cuts a row block of one layer's results into patches: by outputs, then by rows if that gives the
// threads too few. No cut changes a result.
class Patches {
 public:
  Patches(size_t batch_rows, size_t rows, size_t outputs, Geometry geometry, size_t threads)
      : batch_rows_(batch_rows), rows_(rows), outputs_(outputs) {
    const size_t wanted = threads == 1 ? 1 : threads * kPatchesPerThread;
    while (width_ > geometry.pair && DivCeil(outputs, width_) < wanted) width_ /= 2;
    across_ = DivCeil(outputs, width_);
    const size_t slices = std::max<size_t>(1, wanted / std::max<size_t>(1, 2 * across_));
    height_ = RoundUp(DivCeil(rows, slices), geometry.tile_rows);
  }

  size_t size() const { return across_ * DivCeil(rows_, height_); }

  Patch operator[](size_t index) const {
    const size_t row = index / across_ * height_;
    const size_t output = index % across_ * width_;
    return {row, std::min(height_, rows_ - row), output, std::min(width_, outputs_ - output),
            batch_rows_};
  }

 private:
  size_t batch_rows_;
  size_t rows_;
  size_t outputs_;
  size_t width_ = kGroup;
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
        gate_apart_(gate_ != nullptr && gate_->encoding().encode != first_.encoding().encode),
        hidden_cols_(up_ != nullptr ? up_->outputs : 0),
        x_(x),
        out_(out),
        team_(team.If(MultiplyAdds() >= kParallelMultiplyAdds)) {}

  void Run(Buffer& scratch) {
    Allocate(scratch);
    team_.Run([&](Worker& worker) {
      for (size_t row = 0; row < x_.rows; row += block_rows_) {
        const size_t rows = std::min(block_rows_, x_.rows - row);
        Load(worker, x_.Rows(row, rows));
        if (up_ != nullptr) Expand(worker, rows);
        Project(worker, out_.Rows(row, rows));
      }
    });
  }

 private:
  // Each worker's own scratch.
  struct Desk {
    Workspace* workspace;
    float* sums;
    float* gate_sums;
  };

  size_t MultiplyAdds() const {
    const size_t weights = down_.outputs * down_.inputs + hidden_cols_ * x_.cols;
    return SaturatingMulAdd(x_.rows, weights);
  }

  size_t DeskBytes() const { return sizeof(Workspace) + block_rows_ * kDeskRowBytes; }

  Desk DeskOf(const Worker& worker) const {
    auto* workspace = reinterpret_cast<Workspace*>(desks_ + worker.index() * DeskBytes());
    auto* sums = reinterpret_cast<float*>(workspace + 1);
    return {workspace, sums, sums + block_rows_ * kGroup};
  }

  // What one token of `cols` takes, for `reader`.
  static size_t TokenBytes(const CpuWeights& reader, size_t cols, size_t more = 0) {
    return SaturatingMulAdd(DivCeil(cols, kDepth), reader.encoding().row_bytes, more);
  }

  void Allocate(Buffer& scratch) {
    size_t row_bytes = TokenBytes(first_, x_.cols, TokenBytes(down_, hidden_cols_));
    if (gate_apart_) row_bytes = TokenBytes(*gate_, x_.cols, row_bytes);
    const size_t desk_row_bytes = team_.size() * kDeskRowBytes;

    // Row blocks of about equal height, in whole tiles.
    const size_t tile_rows = down_.geometry().tile_rows;
    const size_t fitting = kMaxTokenBytes / SaturatingMulAdd(1, row_bytes, desk_row_bytes);
    const size_t most =
        std::max(std::min(fitting, kMaxBlockRows) / tile_rows, size_t{1}) * tile_rows;
    block_rows_ = std::min(x_.rows, RoundUp(DivCeil(x_.rows, DivCeil(x_.rows, most)), tile_rows));

    // A row block is loaded before its results are stored, but those may land on a later block.
    const bool copy_x = block_rows_ < x_.rows && CrossesRows(x_, out_);
    size_t bytes = SaturatingMulAdd(block_rows_, row_bytes, team_.size() * DeskBytes());
    if (copy_x) bytes = SaturatingMulAdd(x_.rows, x_.RowBytes(), bytes);
    scratch.Reserve(bytes, "scratch");

    desks_ = scratch.data();
    std::byte* next = desks_ + team_.size() * DeskBytes();
    const auto take = [&](const CpuWeights& reader, size_t cols) {
      const size_t pitch = reader.encoding().row_bytes;
      return Tokens{std::exchange(next, next + block_rows_ * TokenBytes(reader, cols)), pitch,
                    block_rows_ * pitch};
    };
    inputs_ = take(first_, x_.cols);
    gate_inputs_ = gate_apart_ ? take(*gate_, x_.cols) : inputs_;
    hidden_ = take(down_, hidden_cols_);
    if (copy_x) {
      const Matrix copy{next, x_.rows, x_.cols, x_.RowBytes(), x_.dtype};
      CopyRows(x_, copy);
      x_ = copy;
    }
  }

  void Load(Worker& worker, const Matrix& x) const {
    const Map widen = WidenMap(down_.target(), x.dtype);
    auto* scratch = reinterpret_cast<std::byte*>(DeskOf(worker).workspace->floats);
    worker.Phase(DivCeil(x.rows, kRowsPerLoad), [&](size_t task) {
      const size_t row = task * kRowsPerLoad;
      const size_t rows = std::min(kRowsPerLoad, x.rows - row);
      for (size_t col = 0; col < x.cols; col += kDepth) {
        const Matrix part{scratch, rows, std::min(kDepth, x.cols - col), kDepth * sizeof(float)};
        const auto load = [&](const Matrix& to) {
          widen(x.Rows(row, rows).Cols(col, to.cols), to);
        };
        Deliver(first_.encoding(), inputs_.From(row), col, part, load);
        if (gate_apart_) Deliver(gate_->encoding(), gate_inputs_.From(row), col, part, load);
      }
    });
  }

  // Short patches wait on memory, so a worker claims its next one early, to prefetch it. With few
  // patches or long ones, that would cost more in balance.
  const std::byte* NextWeights(Worker& worker, const Patches& patches,
                               const CpuWeights& weights) const {
    if (x_.rows > kFewRows || patches.size() < 4 * team_.size()) return nullptr;
    const size_t next = worker.ClaimNext();
    return next < patches.size() ? weights.Start(patches[next]) : nullptr;
  }

  void Expand(Worker& worker, size_t rows) const {
    Geometry geometry = up_->geometry();
    // In an "auto" context, gate may come from another target, with wider panels.
    if (gate_ != nullptr) geometry.pair = std::max(geometry.pair, gate_->geometry().pair);
    if (down_.encoding().encode != nullptr) geometry.pair = std::max(geometry.pair, kInt8Values);
    const Target& target = up_->target();
    const Map activate = gate_ != nullptr ? GateMap(target, ffn_.f, ffn_.gating, SLUICE_F32)
                                          : ActivationMap(target, ffn_.f, SLUICE_F32);
    const Desk desk = DeskOf(worker);
    const Patches patches(x_.rows, rows, hidden_cols_, geometry, team_.size());
    worker.Phase(patches.size(), [&](size_t index) {
      const Patch patch = patches[index];
      const std::byte* next = NextWeights(worker, patches, *up_);
      const Matrix up = up_->Multiply(inputs_, patch, gate_ != nullptr ? gate_->Start(patch) : next,
                                      desk.sums, desk.workspace);
      const Matrix gate = gate_ != nullptr ? gate_->Multiply(gate_inputs_, patch, next,
                                                             desk.gate_sums, desk.workspace)
                                           : up;
      Deliver(down_.encoding(), hidden_.From(patch.first_row), patch.first_output, up,
              [&](const Matrix& to) { activate(gate, up, to); });
    });
  }

  void Project(Worker& worker, const Matrix& out) const {
    const Tokens& tokens = up_ != nullptr ? hidden_ : inputs_;
    const Map narrow = NarrowMap(down_.target(), out.dtype);
    const Desk desk = DeskOf(worker);
    const Patches patches(x_.rows, out.rows, out.cols, down_.geometry(), team_.size());
    worker.Phase(patches.size(), [&](size_t index) {
      const Patch patch = patches[index];
      narrow(down_.Multiply(tokens, patch, NextWeights(worker, patches, down_), desk.sums,
                            desk.workspace),
             out.Rows(patch.first_row, patch.rows).Cols(patch.first_output, patch.outputs));
    });
  }

  const Ffn& ffn_;
  const CpuWeights* gate_;
  const CpuWeights* up_;
  const CpuWeights& down_;
  const CpuWeights& first_;  // reads the inputs
  bool gate_apart_;          // whether gate needs them in another encoding
  size_t hidden_cols_;
  Matrix x_;
  Matrix out_;
  Team team_;

  size_t block_rows_ = 0;
  std::byte* desks_ = nullptr;
  Tokens inputs_{};
  Tokens gate_inputs_{};
  Tokens hidden_{};
};

}  // namespace

size_t MostLayerScratch(const Team& team, size_t rows, size_t cols) {
  // Inputs, gate's own inputs and hidden, in the widest encoding, and each desk's two sums.
  const size_t row_bytes = SaturatingMulAdd(DivCeil(cols, kDepth), 3 * Encoding().row_bytes,
                                            team.size() * kDeskRowBytes);
  const size_t blocked =
      std::min(SaturatingMulAdd(std::min(rows, kMaxBlockRows), row_bytes),
               std::max(kMaxTokenBytes, SaturatingMulAdd(kMaxTileRows, row_bytes)));
  const size_t with_workspaces = SaturatingMulAdd(team.size(), sizeof(Workspace), blocked);
  return SaturatingMulAdd(rows, SaturatingMulAdd(cols, sizeof(float)),
                          with_workspaces);  // x's copy
}

void RunLayers(const Team& team, Buffer& scratch, const Ffn& ffn, const Matrix& x,
               const Matrix& out) {
  Call(team, ffn, x, out).Run(scratch);
}

}  // namespace sluice::cpu
