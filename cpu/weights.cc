#include "cpu/weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backend/layers.h"

namespace sluice::cpu {
namespace {

static_assert(kSliceAlignment % (2 * kMaxLanes) == 0, "a slice must start at a panel");

bool IsFinite(float value) { return std::isfinite(value); }

// The rows of a slice. Only their shape, unless they are borrowed.
Matrix RowsOfSlice(const Weights& whole, size_t first, size_t count) {
  if (whole.borrowed.Empty() || count == 0) return {nullptr, count, whole.inputs, 0, whole.dtype};
  return whole.borrowed.Rows(first, count);
}

}  // namespace

CpuWeights::CpuWeights(const Target& target, const Team& team, const Matrix& matrix,
                       const sluice_weights_options& options)
    : Weights(target.name, kOnCpu, matrix, options.storage),
      target_(target),
      format_((IsFloat(dtype) ? target.float_format : target.block_format)(matrix, options)) {
  CopyBias(options.bias);
  if (options.storage == SLUICE_BORROW || matrix.Empty()) return;

  panel_bytes_ = PanelBytes(inputs);
  packed_ = std::make_shared<Buffer>();
  packed_->Reserve(SaturatingMulAdd(Panels(), panel_bytes_), "packed weights");
  panels_ = packed_->data();
  constexpr size_t kParallelBytes = size_t{1} << 18;
  team.If(Panels() * panel_bytes_ >= kParallelBytes).Run([&](Worker& worker) {
    worker.Phase(Panels(), [&](size_t i) { format_.pack(RowsOfPanel(matrix, i), Panel(i)); });
  });
}

CpuWeights::CpuWeights(const CpuWeights& whole, size_t first, size_t count, const float* bias)
    : Weights(whole.backend, kOnCpu, RowsOfSlice(whole, first, count),
              whole.borrowed.Empty() ? SLUICE_PACK : SLUICE_BORROW),
      target_(whole.target_),
      format_(whole.format_),
      panel_bytes_(whole.panel_bytes_),
      packed_(whole.packed_),
      panels_(whole.Panel(first / format_.panel_width)) {
  const bool inherits = bias == nullptr && whole.bias_.data() != nullptr;
  CopyBias(inherits ? reinterpret_cast<const float*>(whole.bias_.data()) + first : bias);
}

void CpuWeights::CopyBias(const void* bias) {
  if (bias == nullptr || outputs == 0) return;
  bias_.Reserve(SaturatingMulAdd(outputs, sizeof(float)), "the bias");
  std::memcpy(bias_.data(), bias, outputs * sizeof(float));
}

Matrix CpuWeights::RowsOfPanel(const Matrix& matrix, size_t index) const {
  const size_t first = index * format_.panel_width;
  return matrix.Rows(first, std::min(format_.panel_width, outputs - first));
}

void CpuWeights::Read(const Matrix& out) const {
  if (!borrowed.Empty()) return CopyRows(borrowed, out);
  for (size_t i = 0; i < Panels(); ++i) format_.unpack(Panel(i), RowsOfPanel(out, i));
}

Matrix CpuWeights::Multiply(const Tokens& tokens, const OutputRegion& region, const std::byte* next,
                            float* sums, WeightBuffers* buffers) const {
  alignas(64) float bias[kBlockN] = {};
  if (bias_.data() != nullptr) {
    std::memcpy(bias, bias_.data() + region.first_output * sizeof(float),
                region.outputs * sizeof(float));
  }
  for (size_t row = 0; row < region.rows; ++row) {
    std::memcpy(sums + row * kBlockN, bias, sizeof(bias));
    if (tokens.scaled_up[region.first_row + row])
      target_.scaling->scale_up(sums + row * kBlockN, region.outputs);
  }

  if (inputs != 0) {
    const bool packed = borrowed.Empty();
    const MatmulArgs args{packed,
                          WeightsOf(region),
                          packed ? panel_bytes_ : borrowed.stride,
                          next,
                          region.outputs,
                          inputs,
                          tokens.FromRow(region.first_row),
                          region.rows,
                          region.batch_rows,
                          sums,
                          buffers};
    format_.multiply(args);
    for (size_t row = 0; row < region.rows; ++row) {
      if (args.tokens.scaled_up[row]) ScaleDownRow(args, row, bias);
    }
  }
  return {reinterpret_cast<std::byte*>(sums), region.rows, region.outputs, sizeof(bias)};
}

// Turns the sums of a token that was scaled up into those of the token itself.
void CpuWeights::ScaleDownRow(const MatmulArgs& args, size_t row, const float* bias) const {
  float* sums = args.sums + row * kBlockN;
  const bool overflowed = !std::all_of(sums, sums + args.outputs, IsFinite);
  target_.scaling->scale_down(sums, args.outputs);
  if (!overflowed) return;

  // Huge weights or a huge bias can overflow only because of the scaling. So compute those outputs
  // again without it. Other threads are reading the token, so each K block is restored in a copy.
  alignas(kCacheLine) float unscaled_sums[kBlockN];
  alignas(kCacheLine) std::byte block[kBlockK * sizeof(float)];
  std::memcpy(unscaled_sums, bias, sizeof(unscaled_sums));
  MatmulArgs part = args;
  part.tokens.data = block;
  part.rows = 1;
  part.sums = unscaled_sums;
  for (size_t col = 0; col < inputs; col += kBlockK) {
    part.inputs = std::min(kBlockK, inputs - col);
    part.weights = args.weights + (args.packed ? PanelBytes(col) : BytesOf(dtype, col));
    std::memcpy(block, args.tokens.Row(row, col), args.tokens.row_bytes);
    scaler().ScaleDown(part.tokens, part.inputs);
    format_.multiply(part);
  }
  for (size_t i = 0; i < args.outputs; ++i) {
    if (!IsFinite(sums[i])) sums[i] = unscaled_sums[i];
  }
}

}  // namespace sluice::cpu
