#include "cpu/weights.h"

#include <cmath>
#include <cstring>

#include "backend/buffer.h"

namespace sluice::cpu {
namespace {

static_assert(kSliceAlignment % (2 * kMaxLanes) == 0, "a slice must start at a panel");

bool IsFinite(float value) { return std::isfinite(value); }

// Every table has kernels for each layout that its dtype can be given in, with no other condition.
// Weights that are to be packed are only copied, if it has no better layout for them.
const MatmulKernel* ChooseKernels(const Target& target, const Weights& weights,
                                  const sluice_weights_options& options) {
  const Layout given = weights.transposed ? Layout::kColumns : Layout::kRows;
  const KernelTable table = target.matmuls(weights.dtype);
  return std::find_if(table.begin(), table.end(), [&](const MatmulKernel& kernel) {
    return (kernel.packing.pack != nullptr ? options.storage == SLUICE_PACK
                                           : kernel.layout == given) &&
           (kernel.features & ~target.features) == 0 && weights.inputs % kernel.input_step == 0 &&
           (kernel.encoding.encode == nullptr || options.precision == SLUICE_PRECISION_FAST);
  });
}

// The original of a slice. Only its shape, unless it is borrowed.
Matrix OriginalOfSlice(const Weights& whole, size_t first, size_t count) {
  if (whole.borrowed.Empty() || count == 0) {
    return {nullptr, whole.transposed ? whole.inputs : count,
            whole.transposed ? count : whole.inputs, 0, whole.dtype};
  }
  return whole.transposed ? whole.borrowed.Cols(first, count) : whole.borrowed.Rows(first, count);
}

sluice_weights_options OptionsOfSlice(const Weights& whole, const float* borrowed_bias) {
  sluice_weights_options options{};
  options.borrowed_bias = borrowed_bias;
  options.storage = whole.borrowed.Empty() ? SLUICE_PACK : SLUICE_BORROW;
  options.transposed = whole.transposed;
  options.interleaved = whole.interleaved;
  return options;
}

}  // namespace

CpuWeights::CpuWeights(const Target& target, const Matrices& source,
                       const sluice_weights_options& options)
    : Weights(target.name, kOnCpu, source.first, options),
      target_(target),
      kernels_(ChooseKernels(target, *this, options)),
      data_(borrowed.data),
      stride_(borrowed.stride),
      matrix_stride_(borrowed.Empty() ? 0 : source.stride) {}

CpuWeights::CpuWeights(const CpuWeights& whole, size_t first, size_t count,
                       const float* bias_to_borrow)
    : Weights(whole.backend, kOnCpu, OriginalOfSlice(whole, first, count),
              OptionsOfSlice(whole, bias_to_borrow)),
      target_(whole.target_),
      kernels_(whole.kernels_),
      data_(inputs == 0 || count == 0 ? nullptr : whole.At(0, first)),
      stride_(whole.stride_),
      matrix_stride_(whole.matrix_stride_) {}

size_t CpuWeights::PackedStride() const {
  const size_t row = BytesOf(dtype, inputs);
  if (layout() == Layout::kPanels) return SaturatingMulAdd(target_.panel_width(), row);
  return layout() == Layout::kWords ? RoundUp(row, sizeof(uint32_t)) : row;
}

size_t CpuWeights::PackedBytes() const {
  const size_t lines = layout() == Layout::kPanels  ? Pieces()
                       : layout() == Layout::kWords ? RoundUp(outputs, target_.lanes)
                                                    : outputs;
  return SaturatingMulAdd(lines, PackedStride(), kCacheLine - 1) / kCacheLine * kCacheLine;
}

size_t CpuWeights::OffsetOf(size_t output, size_t input) const {
  switch (layout()) {
    case Layout::kRows:
      return output * stride_ + BytesOf(dtype, input);
    case Layout::kColumns:
      return input * stride_ + BytesOf(dtype, output);
    case Layout::kWords:
      return output * stride_ + BytesOf(dtype, input) * target_.lanes;
    case Layout::kPanels:
      break;
  }
  return output / target_.panel_width() * stride_ + BytesOf(dtype, input) * target_.panel_width();
}

std::byte* CpuWeights::At(size_t matrix, size_t output, size_t input) const {
  return inputs == 0 ? nullptr : data_ + matrix * matrix_stride_ + OffsetOf(output, input);
}

PanelSource CpuWeights::PieceOf(const Matrix& original, size_t piece) const {
  const size_t first = piece * target_.panel_width();
  const size_t output_bytes = transposed ? ElementBytes(dtype) : original.stride;
  return {original.data + first * output_bytes, std::min(target_.panel_width(), outputs - first),
          inputs, output_bytes, transposed ? original.stride : ElementBytes(dtype)};
}

void CpuWeights::Pack(const Team& team, const Matrices& source, std::byte* memory) {
  constexpr size_t kParallelBytes = size_t{1} << 18;
  data_ = memory;
  stride_ = PackedStride();
  matrix_stride_ = PackedBytes();
  const bool parallel = source.count * matrix_stride_ >= kParallelBytes;
  const size_t pieces = Pieces();
  if (pieces == 0) return;
  RunTasks(team, parallel, source.count * pieces, [&](size_t task) {
    const size_t matrix = task / pieces, piece = task % pieces;
    const PanelSource from = PieceOf(source[matrix], piece);
    std::byte* to = At(matrix, piece * target_.panel_width());
    if (kernels_->packing.pack != nullptr) return kernels_->packing.pack(from, to);
    CopyRows({from.data, from.outputs, inputs, from.output_bytes, dtype},
             {to, from.outputs, inputs, stride_, dtype});
  });
}

void CpuWeights::Read(size_t matrix, const Matrix& out) const {
  if (kernels_->packing.unpack == nullptr) {
    return CopyRows({At(matrix, 0), out.rows, out.cols, stride_, dtype}, out);
  }
  for (size_t piece = 0; piece < Pieces(); ++piece) {
    kernels_->packing.unpack(At(matrix, piece * target_.panel_width()), PieceOf(out, piece));
  }
}

RegionSums CpuWeights::Multiply(size_t matrix, const Tokens& tokens, const OutputRegion& region,
                                const std::byte* next, float* sums, WeightBuffers* buffers) const {
  MatmulArgs args;
  args.weights = At(matrix, region.first_output);
  args.layout = layout();
  args.stride = stride_;
  args.next_weights = next;
  args.outputs = region.outputs;
  args.inputs = inputs;
  args.tokens = tokens.FromRow(region.first_row);
  args.rows = region.rows;
  args.sums = sums;
  args.buffers = buffers;

  // Calls visit(a row, an N block's first output, its number of outputs, its bias or null).
  const auto for_each_block = [&](const auto& visit) {
    for (size_t output = 0; output < args.outputs; output += kBlockN) {
      const float* bias = biases_.Empty() ? nullptr
                                          : reinterpret_cast<const float*>(biases_.Row(matrix)) +
                                                region.first_output + output;
      for (size_t row = 0; row < args.rows; ++row) {
        visit(row, output, std::min(kBlockN, args.outputs - output), bias);
      }
    }
  };
  std::fill_n(sums, args.rows * RoundUp(args.outputs, kBlockN), 0.0f);
  for_each_block([&](size_t row, size_t output, size_t count, const float* bias) {
    if (bias != nullptr) std::copy_n(bias, count, args.SumsAt(row, output));
    if (args.tokens.scaled_up[row]) target_.scaling->scale_up(args.SumsAt(row, output), count);
  });
  if (inputs == 0) return {sums, region.rows, region.outputs};

  const MatmulKernel& chosen = kernel(region.job_rows);
  chosen.multiply(args);
  for_each_block([&](size_t row, size_t output, size_t count, const float* bias) {
    if (!args.tokens.scaled_up[row]) return;
    MatmulArgs block = args;
    block.weights += OffsetOf(output, 0);
    block.outputs = count;
    block.sums = args.SumsAt(0, output);
    ScaleDownRow(chosen, block, row, bias);
  });
  return {sums, region.rows, region.outputs};
}

// Turns one N block of the sums of a token that was scaled up into those of the token itself.
void CpuWeights::ScaleDownRow(const MatmulKernel& kernel, const MatmulArgs& args, size_t row,
                              const float* bias) const {
  float* sums = args.SumsAt(row, 0);
  const bool overflowed = !std::all_of(sums, sums + args.outputs, IsFinite);
  target_.scaling->scale_down(sums, args.outputs);
  if (!overflowed) return;

  // Huge weights or a huge bias can overflow only because of the scaling. So compute those outputs
  // again without it. Other threads are reading the token, so each K block is restored in a copy.
  alignas(kCacheLine) float unscaled_sums[kBlockN] = {};
  alignas(kCacheLine) std::byte block[kBlockK * sizeof(float)];
  if (bias != nullptr) std::copy_n(bias, args.outputs, unscaled_sums);
  MatmulArgs part = args;
  part.tokens.data = block;
  part.rows = 1;
  part.sums = unscaled_sums;
  for (size_t col = 0; col < inputs; col += kBlockK) {
    part.inputs = std::min(kBlockK, inputs - col);
    part.weights = args.weights + OffsetOf(0, col);
    std::memcpy(block, args.tokens.Row(row, col), args.tokens.row_bytes);
    scaler().ScaleDown(part.tokens, part.inputs);
    kernel.multiply(part);
  }
  for (size_t i = 0; i < args.outputs; ++i) {
    if (!IsFinite(sums[i])) sums[i] = unscaled_sums[i];
  }
}

}  // namespace sluice::cpu
