#include "cpu/layers/tokens.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "backend/buffer.h"
#include "cpu/elementwise.h"

namespace sluice::cpu {

size_t TokenBytes(const InputEncoding& encoding, size_t cols) {
  // Adding a whole line before rounding down leaves at least one byte for the flag.
  return SaturatingMulAdd(DivCeil(cols, kBlockK), encoding.row_bytes, kCacheLine) / kCacheLine *
         kCacheLine;
}

Operand TakeTokens(const CpuWeights& reader, size_t rows, std::byte*& next, size_t matrix) {
  std::byte* data = std::exchange(next, next + rows * TokenBytes(reader));
  const size_t row_bytes = reader.encoding().row_bytes;
  std::byte* flags = data + DivCeil(reader.inputs, kBlockK) * rows * row_bytes;
  return {&reader, {data, row_bytes, rows * row_bytes, reinterpret_cast<bool*>(flags)}, matrix};
}

void LoadTokens(const Matrix& x, const Operand& to, WeightBuffers* buffers) {
  constexpr size_t kStagingRowBytes = kBlockK * sizeof(float);
  static_assert(kRowsPerTask * kStagingRowBytes <= sizeof(buffers->unpacked));
  const Map widen = WidenMap(to.weights->target(), x.dtype);
  for (size_t col = 0; col < x.cols; col += kBlockK) {
    const Matrix staging{reinterpret_cast<std::byte*>(buffers->unpacked), x.rows,
                         std::min(kBlockK, x.cols - col), kStagingRowBytes};
    StoreEncoded(to, col, staging,
                 [&](const Matrix& floats) { widen(x.Cols(col, floats.cols), floats); });
  }
  to.weights->scaler().ScaleUpTinyRows(to.tokens, x.rows, x.cols);
}

void CopyToken(const Operand& from, const Operand& to) {
  for (size_t col = 0; col < to.weights->inputs; col += kBlockK) {
    std::memcpy(to.tokens.Row(0, col), from.tokens.Row(0, col), to.tokens.row_bytes);
  }
  to.tokens.scaled_up[0] = from.tokens.scaled_up[0];
}

}  // namespace sluice::cpu
