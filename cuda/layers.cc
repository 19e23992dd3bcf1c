// Each layer takes its Method from its weights and the number of rows, and rounds its inputs as
// that needs.
//
// A few rows are streamed, in two kernels: one reads gate and up and gates them, one reads down.
// Many rows go in row blocks. Each layer multiplies them into f32 sums; the map kernel then adds
// the biases, gates, and rounds for the next layer.

#include "cuda/layers.h"

#include <algorithm>
#include <functional>
#include <initializer_list>
#include <utility>

#include "backend/buffer.h"
#include "cuda/kernels/kernels.h"
#include "cuda/plan.h"
#include "cuda/step.h"

namespace sluice::cuda {
namespace {

constexpr size_t kRowBlockBytes = size_t{256} << 20;
// Weights that cuBLASLt cannot read are decoded or widened a slab at a time. Slabs are cut across
// the inputs first, so that each product has outputs enough to fill the GPU.
constexpr size_t kSlabBytes = size_t{32} << 20;
constexpr size_t kSlabRowBytes = 8192;

void QueueConvert(const Operand& from, const Matrix& to, cudaStream_t stream) {
  if (!to.Empty()) QueueMap({kIdentity, from, {}, {}, false, to}, stream);
}

size_t BytesBetween(const Matrix& first, const Matrix& second) {
  return reinterpret_cast<uintptr_t>(second.data) - reinterpret_cast<uintptr_t>(first.data);
}

class Call {
 public:
  Call(Queue& queue, const Device& device, Blas& blas, const Ffn& ffn, const Matrix& x,
       const Matrix& out)
      : queue_(queue),
        device_(device),
        blas_(blas),
        ffn_(ffn),
        block_rows_(BlockRows(ffn, x, out)),
        gate_(ffn.gate, block_rows_, device),
        up_(ffn.up, block_rows_, device),
        down_(ffn.down, block_rows_, device),
        x_(x),
        out_(out) {}

  void Run() {
    Allocate();
    for (size_t row = 0; row < x_.rows; row += block_rows_) {
      const size_t rows = std::min(block_rows_, x_.rows - row);
      const Matrix x = x_.Rows(row, rows);
      const Matrix out = out_.Rows(row, rows);
      const Operand inputs = Round(up_ ? Hidden(x) : x, down_, up_scales());
      if (down_.Streams()) {
        Stream(down_, LinearJob(inputs, down_, out));
      } else if (!MultiplyInto(out, inputs, down_)) {
        QueueConvert(Multiply(inputs, down_, gate_sums_), out, queue_.stream);
      }
    }
  }

 private:
  // Row blocks of about equal height.
  static size_t BlockRows(const Ffn& ffn, const Matrix& x, const Matrix& out) {
    // Rounded inputs, two kinds of sums, and two scales.
    const size_t row_floats =
        SaturatingMulAdd(3, std::max({x.cols, ffn.down->inputs, out.cols}), 2);
    const size_t most = std::max<size_t>(kRowBlockBytes / sizeof(float) / row_floats, 16);
    return DivCeil(x.rows, DivCeil(x.rows, most));
  }

  size_t Parts(const Step& step) const {
    if (step.method != Method::kWgmma) return 1;
    return WgmmaParts(block_rows_, step->layer().matrix, device_);
  }

  size_t SumFloats(const Step& step) const {
    return step ? SaturatingMulAdd(Parts(step) * block_rows_, RoundUp(step->outputs, 4)) : 0;
  }

  void Allocate() {
    bool uses_blas = false;
    size_t slab_floats = 0;
    for (const Step* step : {&gate_, &up_, &down_}) {
      uses_blas |= step->method == Method::kBlas;
      if (!step->NeedsSlab()) continue;
      const size_t floats = SaturatingMulAdd((*step)->outputs, RoundUp((*step)->inputs, 4));
      slab_floats = std::max(slab_floats, std::min(floats, kSlabBytes / sizeof(float)));
    }
    // A row block is read before its results are stored, but those may land on a later block. And a
    // streaming kernel's blocks write while others still read.
    const bool copy_x = (block_rows_ < x_.rows && CrossesRows(x_, out_)) ||
                        (!up_ && down_.Streams() && Overlap(x_, out_));

    Plan plan;
    Matrix copy;
    plan.Add(workspace_, uses_blas && blas_.Load(), Blas::kWorkspaceBytes / sizeof(float));
    plan.Add(slab_, 1, slab_floats);
    plan.Add(scales_, 2, block_rows_);
    plan.Add(copy, copy_x ? x_.rows : 0, x_.cols, x_.dtype);
    plan.Add(rounded_, block_rows_, std::max(x_.cols, down_->inputs));
    plan.Add(up_sums_, 1, SumFloats(up_));
    plan.Add(gate_sums_, 1, std::max(SumFloats(gate_), SumFloats(down_)));
    plan.Place(queue_.scratch);
    if (copy_x) {
      QueueConvert({x_}, copy, queue_.stream);
      x_ = copy;
    }
  }

  float* up_scales() const { return reinterpret_cast<float*>(scales_.Row(0)); }
  float* gate_scales() const { return reinterpret_cast<float*>(scales_.Row(1)); }

  // `x` as `step` multiplies it: itself if it is already so, else in rounded_.
  Operand Round(const Matrix& x, const Step& step, float* scales) const {
    const sluice_dtype dtype = step.InputDtype();
    const bool ready = x.dtype == dtype && (step.method != Method::kWgmma || HasAlignedRows(x));
    if (ready || step.Streams()) return {x};
    const Matrix rounded = Within(rounded_, x.rows, x.cols, dtype);
    if (x.Empty()) return {rounded};
    if (dtype == SLUICE_F16) {
      QueueScaleToF16(x, rounded, scales, queue_.stream);
      return {rounded, scales};
    }
    QueueMap({kIdentity, {x}, {}, {}, true, rounded}, queue_.stream);
    return {rounded};
  }

  // f(gate(x)) * up(x). It is f32, unless down takes bf16: f16 needs a whole row's maximum first.
  Matrix Hidden(const Matrix& x) const {
    const sluice_dtype dtype = down_.InputDtype() == SLUICE_BF16 ? SLUICE_BF16 : SLUICE_F32;
    Matrix hidden = Within(up_sums_, x.rows, up_->outputs, dtype);
    if (hidden.Empty()) return hidden;
    const bool within_bf16 = dtype == SLUICE_BF16;

    const Step& first = gate_ ? gate_ : up_;
    const bool alike = first->dtype == up_->dtype && first->precision() == up_->precision();
    if (alike && up_.Streams()) {
      Stream(up_, {ffn_.f,
                   ffn_.gating,
                   x,
                   static_cast<bool>(gate_),
                   {first->layer(), up_->layer()},
                   within_bf16,
                   hidden});
      return hidden;
    }

    const Operand inputs = Round(x, up_, up_scales());
    // The map kernel works in place only where the two dtypes are the same.
    if (dtype != SLUICE_F32) hidden.data = rounded_.data;
    MapJob job{ffn_.f, {}, {}, ffn_.gating, within_bf16, hidden};
    if (!gate_) {
      job.x = Multiply(inputs, up_, up_sums_);
    } else if (!alike || !MultiplyBoth(inputs, job.x, job.up)) {
      job.up = Multiply(inputs, up_, up_sums_);
      job.x = Multiply(alike ? inputs : Round(x, gate_, gate_scales()), gate_, gate_sums_);
    }
    QueueMap(job, queue_.stream);
    return hidden;
  }

  static StreamJob LinearJob(const Operand& inputs, const Step& step, const Matrix& out) {
    return {kIdentity, {}, inputs.matrix, false, {step->layer(), step->layer()}, false, out};
  }

  void Stream(const Step& step, const StreamJob& job) const {
    if (IsFloat(step->dtype)) return QueueStreamFloats(job, device_, queue_.stream);
    const bool fast = step->precision() == SLUICE_PRECISION_FAST;
    (fast ? QueueStreamBlocksFast : QueueStreamBlocksFull)(job, device_, queue_.stream);
  }

  // The layer's results, by way of sums in `room`.
  Operand Multiply(const Operand& inputs, const Step& step, const Matrix& room) const {
    const Matrix sums = Within(room, inputs.matrix.rows, step->outputs);
    if (step.Streams()) {
      Stream(step, LinearJob(inputs, step, sums));
      return {sums};
    }
    if (step.method == Method::kWgmma) {
      QueueWgmma(inputs.matrix, step->layer(), sums, Parts(step), queue_.stream);
    } else {
      MultiplySlabs(inputs.matrix, step, sums);
    }
    return {sums, inputs.scales, step->layer().bias, Parts(step)};
  }

  // Where nothing is left to add, cuBLASLt can write the layer's results itself. Returns whether it
  // did.
  bool MultiplyInto(const Matrix& out, const Operand& inputs, const Step& step) const {
    const Matrix& x = inputs.matrix;
    return step.IsOneProduct() && inputs.scales == nullptr && step->layer().bias == nullptr &&
           (out.dtype == SLUICE_F32 || out.dtype == x.dtype) && HasAlignedRows(out) &&
           !Overlap(x, out) &&
           blas_.Multiply({x, step->layer().matrix, out}, workspace_.data, queue_.stream);
  }

  // Gate and up as one batch, whose last wave of tiles wastes half as much of the GPU as two would.
  // Returns whether cuBLASLt took it.
  bool MultiplyBoth(const Operand& inputs, Operand& gate, Operand& up) const {
    // The batch goes up through memory, so whichever weights come first get the first sums.
    const bool up_first = std::less<>()(up_->layer().matrix.data, gate_->layer().matrix.data);
    const Layer& first = (up_first ? up_ : gate_)->layer();
    const Layer& second = (up_first ? gate_ : up_)->layer();
    if (!up_.IsOneProduct() || first.matrix.stride != second.matrix.stride) return false;
    // Two allocations can be further apart than any stride that cuBLASLt's kernels were made for.
    const size_t apart = BytesBetween(first.matrix, second.matrix);
    if (apart > UINT32_MAX) return false;

    const auto sums = [&](const Matrix& room) {
      return Within(room, inputs.matrix.rows, up_->outputs);
    };
    up = {sums(up_sums_), inputs.scales, first.bias};
    gate = {sums(gate_sums_), inputs.scales, second.bias};
    if (!up_first) std::swap(up, gate);
    return blas_.Multiply({inputs.matrix, first.matrix, sums(up_sums_), false,
                           BytesBetween(up_sums_, gate_sums_), apart},
                          workspace_.data, queue_.stream);
  }

  // That part of the weights, in the inputs' dtype.
  Matrix Slab(const Step& step, size_t output, size_t outputs, size_t input, size_t inputs) const {
    const Matrix part = step->layer().matrix.Rows(output, outputs).Cols(input, inputs);
    if (!step.NeedsSlab()) return part;
    const Matrix slab = Within(slab_, outputs, inputs, step.InputDtype());
    if (IsFloat(step->dtype)) {
      QueueConvert({part}, slab, queue_.stream);
    } else {
      QueueDecode(step->layer(), output, input, slab, queue_.stream);
    }
    return slab;
  }

  void MultiplySlabs(const Matrix& x, const Step& step, const Matrix& sums) const {
    const Layer& layer = step->layer();
    // The tiled kernel reads any floats as they are.
    if (x.Empty() || (IsFloat(step->dtype) && !blas_.Load())) {
      return QueueTiles(x, layer.matrix, sums, false, queue_.stream);
    }
    const size_t slab_cols =
        std::min(x.cols, step.NeedsSlab() ? kSlabRowBytes / ElementBytes(x.dtype) : kMostInputs);
    const size_t slab_rows =
        step.NeedsSlab()
            ? kSlabBytes / Within(slab_, 1, slab_cols, x.dtype).stride / kPanelRows * kPanelRows
            : sums.cols;
    for (size_t output = 0; output < sums.cols; output += slab_rows) {
      const size_t outputs = std::min(slab_rows, sums.cols - output);
      for (size_t input = 0; input < x.cols; input += slab_cols) {
        const size_t inputs = std::min(slab_cols, x.cols - input);
        const Matrix slab = Slab(step, output, outputs, input, inputs);
        const Blas::Product product{x.Cols(input, inputs), slab, sums.Cols(output, outputs),
                                    input != 0};
        if (blas_.Multiply(product, workspace_.data, queue_.stream)) continue;
        blas_.NoteFallback(product);
        QueueTiles(product.x, slab, product.sums, product.accumulate, queue_.stream);
      }
    }
  }

  Queue& queue_;
  const Device& device_;
  Blas& blas_;
  const Ffn& ffn_;
  const size_t block_rows_;
  const Step gate_;
  const Step up_;
  const Step down_;
  Matrix x_;
  Matrix out_;

  Matrix workspace_;
  Matrix slab_;
  Matrix scales_;
  Matrix rounded_;
  Matrix up_sums_;    // then the hidden values
  Matrix gate_sums_;  // then down's sums
};

}  // namespace

void QueueLayers(Queue& queue, const Device& device, Blas& blas, const Ffn& ffn, const Matrix& x,
                 const Matrix& out) {
  Call(queue, device, blas, ffn, x, out).Run();
}

}  // namespace sluice::cuda
