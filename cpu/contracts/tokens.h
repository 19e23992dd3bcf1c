// The forms in which the matmul kernels read their tokens.
#ifndef SLUICE_CPU_CONTRACTS_TOKENS_H_
#define SLUICE_CPU_CONTRACTS_TOKENS_H_

#include <cstddef>
#include <cstdint>

#include "backend/matrix.h"

namespace sluice::cpu {

// Inputs in a K block. One K block of a panel fits in L1 as f32, and every GGUF block divides it.
inline constexpr size_t kBlockK = 256;

inline constexpr size_t kInt8BlockValues = 32;

// 32 consecutive inputs of one token, quantized for integer dot products: input i is about
// scale * values[i].
struct Int8Block {
  // A format with sub-blocks adds up a whole K block before it applies the weights' own scale. A
  // huge token could overflow those sums, so they are kept smaller by these factors.
  static constexpr float kDotHeadroom = 0x1p21f;
  static constexpr float kMinHeadroom = 0x1p8f;

  // Sets `scale`, and the fields that follow from it.
  void SetScale(float value) {
    scale = value;
    reduced_scale = value * (1 / kDotHeadroom);
    const float unit = value * (1 / kMinHeadroom);
    scaled_half_totals[0] = unit * first_half_total;
    scaled_half_totals[1] = unit * (total - first_half_total);
    scaled_total = unit * total;
  }

  int8_t values[kInt8BlockValues];
  float scale;
  float reduced_scale;  // scale / kDotHeadroom
  // Minus the sum of each 16 values and of all 32, for the weights' zero point. Each is an int32.
  // But x86 without VNNI sums in the two 16-bit halves of a lane, so there it is two int16: for
  // values 0 and 1 of every four, and for values 2 and 3.
  uint32_t negated_half_sums[2];
  uint32_t negated_sum;
  // For the weights' min: the sums of the values, and the same times scale / kMinHeadroom.
  float first_half_total;
  float total;
  float scaled_half_totals[2];
  float scaled_total;
};

// The bytes in one K block of one token, as Int8Blocks.
inline constexpr size_t kInt8RowBytes = kBlockK / kInt8BlockValues * sizeof(Int8Block);

// A view of the tokens in scratch memory, as f32 or in an InputEncoding. The layout is
// [K block][row][input within the block], so what a register tile reads is contiguous, and its rows
// are a constant distance apart.
struct Tokens {
  std::byte* data;
  size_t row_bytes;    // from one row to the next, within a K block
  size_t block_bytes;  // from one K block to the next
  bool* scaled_up;     // for each row; see cpu/row_scaling.h. Kernels do not read it.

  Tokens FromRow(size_t row) const {
    return {data + row * row_bytes, row_bytes, block_bytes, scaled_up + row};
  }
  // The start of that row, in the K block that has input `col`.
  std::byte* Row(size_t row, size_t col) const {
    return data + col / kBlockK * block_bytes + row * row_bytes;
  }
  float* FloatAt(size_t row, size_t col) const {
    return reinterpret_cast<float*>(Row(row, col)) + col % kBlockK;
  }
  Int8Block* Int8BlockAt(size_t row, size_t col) const {
    return reinterpret_cast<Int8Block*>(Row(row, col)) + col % kBlockK / kInt8BlockValues;
  }
};

// Which floats of an encoded token cpu/row_scaling.h has to measure and rescale: its inputs, the
// scales of its Int8Blocks, or none.
enum class EncodedFloats { kInputs, kInt8Scales, kNone };

// The form in which a kernel reads its tokens, such as int8 or bf16. The default is plain f32.
struct InputEncoding {
  // Encodes `floats`, and stores them in `to` from row 0 and input `first_col`. They must fit
  // within one K block, and `first_col` is a multiple of kInt8BlockValues. Null for f32.
  void (*encode)(const Matrix& floats, const Tokens& to, size_t first_col) = nullptr;
  EncodedFloats floats = EncodedFloats::kInputs;
  size_t row_bytes = kBlockK * sizeof(float);  // as in Tokens
};

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_CONTRACTS_TOKENS_H_
