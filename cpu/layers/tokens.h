// Puts tokens in scratch, in the InputEncoding of the layer that reads them.
#ifndef SLUICE_CPU_LAYERS_TOKENS_H_
#define SLUICE_CPU_LAYERS_TOKENS_H_

#include <algorithm>
#include <cstddef>

#include "backend/matrix.h"
#include "cpu/contracts/matmul.h"
#include "cpu/queue.h"
#include "cpu/weights.h"

namespace sluice::cpu {

// The most rows in one task of a phase that works on whole rows.
inline constexpr size_t kRowsPerTask = 8;

// The rows in a task that loads tokens of that many inputs.
inline size_t RowsPerLoad(size_t cols) {
  return std::min(kRowsPerTask, DivCeil(kTaskValues, std::max<size_t>(cols, 1)));
}

// A layer, and the tokens that it reads.
struct Operand {
  explicit operator bool() const { return weights != nullptr; }
  Operand FromRow(size_t row) const { return {weights, tokens.FromRow(row), matrix}; }
  const std::byte* WeightsOf(const OutputRegion& region) const {
    return weights->At(matrix, region.first_output);
  }

  const CpuWeights* weights;  // null for no layer
  Tokens tokens;
  size_t matrix = 0;  // its index, if the weights are a stack
};

// Whether two layers with as many inputs can read the same tokens.
inline bool SameEncoding(const CpuWeights& a, const CpuWeights& b) {
  return a.encoding().encode == b.encoding().encode;
}

// The scratch for one token of `cols` inputs and its scaled_up flag: whole cache lines.
size_t TokenBytes(const InputEncoding& encoding, size_t cols);
inline size_t TokenBytes(const CpuWeights& reader) {
  return TokenBytes(reader.encoding(), reader.inputs);
}

// Takes room for `rows` tokens of `reader` from `next`, and advances it.
Operand TakeTokens(const CpuWeights& reader, size_t rows, std::byte*& next, size_t matrix = 0);

// Widens and encodes x, which has at most kRowsPerTask rows, as the first tokens of `to`. Then
// scales up those that have tiny values: see cpu/row_scaling.h.
void LoadTokens(const Matrix& x, const Operand& to, WeightBuffers* buffers);

// Copies the first token. The two layers have the SameEncoding.
void CopyToken(const Operand& from, const Operand& to);

// Stores f32 values in the tokens of `to`, from input `first_col` on. produce(matrix) must write
// the values to `matrix`. That is the tokens themselves if they are f32. Otherwise it is `staging`,
// which is then encoded. Either way, it has the shape of `staging`.
template <class Produce>
void StoreEncoded(const Operand& to, size_t first_col, Matrix staging, const Produce& produce) {
  const InputEncoding& encoding = to.weights->encoding();
  if (encoding.encode == nullptr) {
    staging.data = reinterpret_cast<std::byte*>(to.tokens.FloatAt(0, first_col));
    staging.stride = to.tokens.row_bytes;
  }
  produce(staging);
  if (encoding.encode != nullptr) encoding.encode(staging, to.tokens, first_col);
}

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_LAYERS_TOKENS_H_
