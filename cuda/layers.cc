// A few rows take two kernels: one streams gate and up and gates them, one streams down.
//
// Many rows go in row blocks. Each layer rounds its inputs as its precision allows, and multiplies
// them into f32 sums; the map kernel then adds the biases, gates, and rounds for the next layer.

#include "cuda/layers.h"

#include <algorithm>
#include <initializer_list>

#include "backend/buffer.h"
#include "cuda/kernels/kernels.h"
#include "cuda/weights.h"

namespace sluice::cuda {
namespace {

// Streaming does its arithmetic without tensor cores, so it yields sooner where they may be used.
constexpr size_t kFewRows = 16;
constexpr size_t kFewRowsForTensorCores = 4;

constexpr size_t kRowBlockBytes = size_t{256} << 20;
// Full precision widens 16-bit weights a slab at a time. Slabs are cut across the inputs first, so
// that each product has outputs enough to fill the GPU.
constexpr size_t kSlabFloats = size_t{8} << 20;
constexpr size_t kSlabInputs = 2048;
// cuBLASLt may sum in one chain, whose rounding error is within the bound up to this length.
constexpr size_t kMostInputs = size_t{1} << 15;

const GpuWeights* OnGpu(const Weights* weights) { return static_cast<const GpuWeights*>(weights); }

void QueueConvert(const Operand& from, const Matrix& to, cudaStream_t stream) {
  if (!to.Empty()) QueueMap({kIdentity, from, {}, {}, false, to}, stream);
}

// Lays matrices out in one piece of scratch.
class Plan {
 public:
  // `matrix` gets its memory in Place, and must stay where it is until then.
  void Add(Matrix& matrix, size_t rows, size_t cols, sluice_dtype dtype = SLUICE_F32) {
    matrix = AlignedLike({nullptr, rows, cols}, dtype);
    parts_[count_++] = {&matrix, bytes_};
    const size_t end = SaturatingMulAdd(rows, matrix.stride, bytes_);
    bytes_ = SaturatingMulAdd(1, end, (kAlignment - end % kAlignment) % kAlignment);
  }

  void Place(Scratch& scratch) const {
    std::byte* base = scratch.Reserve(bytes_);
    for (size_t i = 0; i < count_; ++i) parts_[i].matrix->data = base + parts_[i].offset;
  }

 private:
  static constexpr size_t kAlignment = 256;
  struct Part {
    Matrix* matrix;
    size_t offset;
  };
  Part parts_[8] = {};
  size_t count_ = 0;
  size_t bytes_ = 0;
};

// `rows` x `cols` of `dtype`, in the memory of a matrix that is at least as large.
Matrix Within(const Matrix& room, size_t rows, size_t cols, sluice_dtype dtype = SLUICE_F32) {
  Matrix matrix = AlignedLike({nullptr, rows, cols}, dtype);
  matrix.data = room.data;
  return matrix;
}

class Call {
 public:
  Call(Queue& queue, const Ffn& ffn, const Matrix& x, const Matrix& out)
      : queue_(queue),
        ffn_(ffn),
        gate_(OnGpu(ffn.gate)),
        up_(OnGpu(ffn.up)),
        down_(*OnGpu(ffn.down)),
        x_(x),
        out_(out) {}

  bool HasFewRows() const {
    if (gate_ != nullptr && gate_->dtype != up_->dtype) return false;
    return x_.rows <= (down_.input_dtype() == SLUICE_F32 ? kFewRows : kFewRowsForTensorCores);
  }

  void RunFewRows() {
    // Down's blocks write while others still read, so its input must be apart from `out`.
    const bool staged = up_ != nullptr || Overlap(x_, out_);
    Matrix hidden = x_;
    if (staged) {
      Plan plan;
      plan.Add(hidden, x_.rows, down_.inputs);
      plan.Place(queue_.scratch);
    }
    if (up_ != nullptr && !hidden.Empty()) {
      const GpuWeights& gate = gate_ != nullptr ? *gate_ : *up_;
      QueueStream({ffn_.f, ffn_.gating, x_, gate_ != nullptr, gate.matrix(), gate.bias(),
                   up_->matrix(), up_->bias(), hidden},
                  queue_.stream);
    } else if (staged) {
      QueueConvert({x_}, hidden, queue_.stream);
    }
    QueueStream({kIdentity, {}, hidden, false, {}, nullptr, down_.matrix(), down_.bias(), out_},
                queue_.stream);
  }

  void RunManyRows(Blas* blas) {
    blas_ = blas;
    const size_t block_rows = Allocate();
    for (size_t row = 0; row < x_.rows; row += block_rows) {
      const size_t rows = std::min(block_rows, x_.rows - row);
      const Matrix x = x_.Rows(row, rows);
      const Operand inputs = up_ != nullptr ? Expand(x) : Round(x, down_, up_scales());
      QueueConvert(Multiply(inputs, down_, gate_sums_), out_.Rows(row, rows), queue_.stream);
    }
  }

 private:
  // Returns the height of a row block.
  size_t Allocate() {
    const size_t hidden = up_ != nullptr ? up_->outputs : 0;
    const size_t widest_inputs = std::max(x_.cols, hidden);
    const size_t widest_sums = std::max(out_.cols, hidden);
    // Rounded inputs, two kinds of sums, and two scales.
    const size_t row_floats = SaturatingMulAdd(3, std::max(widest_inputs, widest_sums), 2);
    const size_t most = std::max<size_t>(kRowBlockBytes / sizeof(float) / row_floats, kFewRows);
    const size_t rows = DivCeil(x_.rows, DivCeil(x_.rows, most));

    size_t slab = 0;
    for (const GpuWeights* layer : {gate_, up_, &down_}) {
      if (blas_ == nullptr || layer == nullptr || layer->dtype == layer->input_dtype()) continue;
      const size_t floats = SaturatingMulAdd(layer->outputs, RoundUp(layer->inputs, 4));
      slab = std::max(slab, std::min(floats, kSlabFloats));
    }
    // A row block is read before its results are stored, but those may land on a later block.
    const bool copy_x = rows < x_.rows && CrossesRows(x_, out_);

    Plan plan;
    Matrix copy;
    plan.Add(workspace_, blas_ != nullptr ? 1 : 0, Blas::kWorkspaceBytes / sizeof(float));
    plan.Add(slab_, 1, slab);
    plan.Add(scales_, 2, rows);
    plan.Add(copy, copy_x ? x_.rows : 0, x_.cols, x_.dtype);
    plan.Add(rounded_, rows, widest_inputs);
    plan.Add(up_sums_, rows, hidden);
    plan.Add(gate_sums_, rows, gate_ != nullptr ? widest_sums : out_.cols);
    plan.Place(queue_.scratch);
    if (copy_x) {
      QueueCopy(x_, copy, queue_.stream);
      x_ = copy;
    }
    return rows;
  }

  float* up_scales() const { return reinterpret_cast<float*>(scales_.Row(0)); }
  float* gate_scales() const { return reinterpret_cast<float*>(scales_.Row(1)); }

  // `x` as the type that `layer` multiplies: itself if that is already so, else in rounded_.
  Operand Round(const Matrix& x, const GpuWeights& layer, float* scales) const {
    const sluice_dtype dtype = layer.input_dtype();
    if (x.dtype == dtype || x.Empty()) return {x};
    const Matrix rounded = Within(rounded_, x.rows, x.cols, dtype);
    if (dtype == SLUICE_F16) {
      QueueScaleToF16(x, rounded, scales, queue_.stream);
      return {rounded, scales};
    }
    QueueMap({kIdentity, {x}, {}, {}, true, rounded}, queue_.stream);
    return {rounded};
  }

  // The hidden values, ready for down.
  Operand Expand(const Matrix& x) const {
    const Operand inputs = Round(x, *up_, up_scales());
    const Operand up = Multiply(inputs, *up_, up_sums_);
    if (up.matrix.Empty()) return up;
    MapJob job{ffn_.f, up, {}, ffn_.gating, true, up.matrix};
    if (gate_ != nullptr) {
      const bool same = gate_->input_dtype() == up_->input_dtype();
      job.x = Multiply(same ? inputs : Round(x, *gate_, gate_scales()), *gate_, gate_sums_);
      job.up = up;
    }
    // f16 needs a whole row's maximum, so only bf16 can be rounded in this pass.
    if (down_.input_dtype() == SLUICE_BF16) {
      job.out = Within(rounded_, x.rows, up_->outputs, SLUICE_BF16);
    }
    QueueMap(job, queue_.stream);
    return Round(job.out, down_, up_scales());
  }

  // The layer's results, as sums in `room` that still need their scales and bias.
  Operand Multiply(const Operand& inputs, const GpuWeights& layer, const Matrix& room) const {
    const Matrix sums = Within(room, inputs.matrix.rows, layer.outputs);
    if (!sums.Empty() && !MultiplyWithBlas(inputs.matrix, layer.matrix(), sums)) {
      QueueTiles(inputs.matrix, layer.matrix(), sums, queue_.stream);
    }
    return {sums, inputs.scales, layer.bias()};
  }

  bool MultiplyWithBlas(const Matrix& x, const Matrix& weights, const Matrix& sums) const {
    if (blas_ == nullptr || x.Empty()) return false;
    const bool widen = weights.dtype != x.dtype;
    const size_t slab_cols = std::min(x.cols, widen ? kSlabInputs : kMostInputs);
    const size_t slab_rows = widen ? kSlabFloats / RoundUp(slab_cols, 4) / 8 * 8 : weights.rows;
    for (size_t output = 0; output < weights.rows; output += slab_rows) {
      const size_t outputs = std::min(slab_rows, weights.rows - output);
      for (size_t input = 0; input < x.cols; input += slab_cols) {
        const size_t inputs = std::min(slab_cols, x.cols - input);
        const Matrix part = weights.Rows(output, outputs).Cols(input, inputs);
        const Matrix slab = widen ? Within(slab_, outputs, inputs) : part;
        if (widen) QueueConvert({part}, slab, queue_.stream);
        if (!blas_->Multiply(x.Cols(input, inputs), slab, sums.Cols(output, outputs), input != 0,
                             workspace_.data, queue_.stream)) {
          return false;
        }
      }
    }
    return true;
  }

  Queue& queue_;
  const Ffn& ffn_;
  const GpuWeights* gate_;
  const GpuWeights* up_;
  const GpuWeights& down_;
  Matrix x_;
  Matrix out_;

  Blas* blas_ = nullptr;
  Matrix workspace_;
  Matrix slab_;
  Matrix scales_;
  Matrix rounded_;
  Matrix up_sums_;    // then the hidden values, as f32
  Matrix gate_sums_;  // then down's sums
};

}  // namespace

void Layers::Run(Queue& queue, const Ffn& ffn, const Matrix& x, const Matrix& out) {
  Call call(queue, ffn, x, out);
  if (call.HasFewRows()) return call.RunFewRows();
  if (!blas_.has_value()) blas_ = Blas::Load();
  call.RunManyRows(blas_->get());
}

}  // namespace sluice::cuda
