#include "cpu/weights.h"

#include <algorithm>
#include <cstring>

namespace sluice::cpu {

CpuWeights::CpuWeights(const Target& target, const Team& team, const Matrix& matrix,
                       const sluice_weights_options& options)
    : Weights(target.name, kOnCpu, matrix, options.storage),
      target_(target),
      format_((IsFloat(dtype) ? target.float_format : target.block_format)(matrix, options)) {
  if (options.bias != nullptr && outputs != 0) {
    bias_.Reserve(SaturatingMulAdd(outputs, sizeof(float)), "the bias");
    std::memcpy(bias_.data(), options.bias, outputs * sizeof(float));
  }
  if (options.storage == SLUICE_BORROW || matrix.Empty()) return;

  panel_bytes_ = SaturatingMulAdd(target.panel_width(), matrix.RowBytes());
  panels_.Reserve(SaturatingMulAdd(Panels(), panel_bytes_), "packed weights");
  constexpr size_t kParallelBytes = size_t{1} << 18;
  team.If(Panels() * panel_bytes_ >= kParallelBytes).Run([&](Worker& worker) {
    worker.Phase(Panels(), [&](size_t i) { format_.pack(RowsOfPanel(matrix, i), Panel(i)); });
  });
}

Matrix CpuWeights::RowsOfPanel(const Matrix& matrix, size_t index) const {
  const size_t first = index * target_.panel_width();
  return matrix.Rows(first, std::min(target_.panel_width(), outputs - first));
}

void CpuWeights::Read(const Matrix& out) const {
  if (!borrowed.Empty()) return CopyRows(borrowed, out);
  for (size_t i = 0; i < Panels(); ++i) format_.unpack(Panel(i), RowsOfPanel(out, i));
}

Matrix CpuWeights::Multiply(const Tokens& tokens, const OutputRegion& region, const std::byte* next,
                            float* sums, WeightBuffers* buffers) const {
  alignas(64) float start[kBlockN] = {};
  if (bias_.data() != nullptr) {
    std::memcpy(start, bias_.data() + region.first_output * sizeof(float),
                region.outputs * sizeof(float));
  }
  for (size_t row = 0; row < region.rows; ++row) {
    std::memcpy(sums + row * kBlockN, start, sizeof(start));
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
  }
  return {reinterpret_cast<std::byte*>(sums), region.rows, region.outputs, sizeof(start)};
}

}  // namespace sluice::cpu
