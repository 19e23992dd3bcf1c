// The contract of the matmul kernels, which compute sums += tokens * transpose(weights).
//
//   tokens    rows x inputs      (M x K) the layer's input: a row for each token
//   weights   outputs x inputs   (N x K)
//   sums      rows x outputs     (M x N) f32; the caller starts them at the bias
//
// Weights are borrowed or packed. Borrowed weights are the caller's own rows, read in place. Packed
// weights are a copy, rearranged into panels. A panel holds all the weights of `panel_width`
// consecutive outputs, one output in each lane of two f32 vectors. docs/architecture.md draws one.
//
// The float kernels for packed weights all sum an output in the same order. Each K block (kBlockK
// consecutive inputs) is a chain of multiply-adds that starts from zero, and the blocks' results
// are added to `sums` in turn. So neither the batch size nor the thread count can change a bit, and
// rounding error grows far more slowly than in one long chain.
#ifndef SLUICE_CPU_CONTRACTS_MATMUL_H_
#define SLUICE_CPU_CONTRACTS_MATMUL_H_

#include <cstddef>
#include <cstdint>

#include "backend/matrix.h"
#include "cpu/contracts/common.h"

namespace sluice::cpu {

// Inputs in a K block. One K block of a panel fits in L1 as f32, and every GGUF block divides it.
inline constexpr size_t kBlockK = 256;

// The most outputs in one kernel call, and the row stride of its sums, in floats. It is a multiple
// of every target's panel width.
inline constexpr size_t kBlockN = 64;

// The most rows in a register tile: the part of `sums` that a microkernel holds in registers.
inline constexpr size_t kMaxTileRows = 12;

// Up to this many rows, a layer spends much of its time waiting for weights to come from memory.
inline constexpr size_t kFewRows = 32;

// One thread's buffers for the K block of weights that it is multiplying.
struct alignas(kCacheLine) WeightBuffers {
  // One panel, as the float microkernel reads it.
  float unpacked[kBlockK * 2 * kMaxLanes];
  // kBlockN outputs of block weights: a byte for each, and a scale and a min for each 16.
  float codes[(kBlockK / 4 + 2 * kBlockK / 16) * kBlockN];
  // One panel of borrowed GGUF blocks, packed on the fly. Q8_0 is the largest format.
  std::byte packed[BytesOf(SLUICE_Q8_0, kBlockK) * 2 * kMaxLanes];
};

inline constexpr size_t kInt8BlockValues = 32;

// 32 consecutive inputs of one token, quantized for integer dot products: input i is about
// scale * values[i].
struct Int8Block {
  // The sum of values 0 and 1 of every four, and that of values 2 and 3. They are kept apart for
  // the kernels that sum in the two 16-bit halves of a lane.
  struct Sums {
    int16_t lower, upper;
  };

  int8_t values[kInt8BlockValues];
  float scale;
  // These let a kernel apply the weights' zero point, or their min, once for a whole run.
  Sums half_sums[2];  // of each 16 values
  Sums sums;
  float total;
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

// One kernel call: sums[row * kBlockN + output] += dot(tokens[row], weights[output]).
struct MatmulArgs {
  bool packed;
  const std::byte* weights;  // the first panel if packed, else the first row
  size_t stride;             // bytes from one panel, or row, to the next
  // The `weights` of this thread's next call, to prefetch. Null if unknown.
  const std::byte* next_weights;
  size_t outputs;  // at most kBlockN
  size_t inputs;
  Tokens tokens;
  size_t rows;
  // The rows in the user's whole batch, of which `rows` are a part. The kernel for borrowed floats
  // has two orders of summation. It chooses by this, so that the thread count cannot affect it.
  size_t batch_rows;
  float* sums;  // the kernel may leave anything in the columns from `outputs` to kBlockN
  WeightBuffers* buffers;
};

// A part of a layer's results. Tasks are cut at multiples of a kernel's.
struct TileShape {
  size_t outputs;  // divides kBlockN
  size_t rows;     // at most kMaxTileRows
};

// The kernels for one dtype of weights, at one precision, on one target, and their geometry.
struct WeightFormat {
  // Packs up to `panel_width` rows into one panel. A partial panel is padded to full size.
  void (*pack)(const Matrix& rows, std::byte* panel);
  // The inverse of `pack`, to the bit.
  void (*unpack)(const std::byte* panel, const Matrix& rows);
  void (*multiply)(const MatmulArgs& args);
  size_t panel_width;
  // The bytes in a panel that hold one block (backend/dtype.h) of each of its outputs.
  size_t panel_block_bytes;
  TileShape tile;  // for more than one row; a single row needs only whole panels
  InputEncoding encoding;
};

// Returns the kernels for `matrix`, stored and multiplied as `options` ask.
using FormatSelector = WeightFormat(const Matrix& matrix, const sluice_weights_options& options);

// The selectors of one target's block formats, by the int8 dot product that they use.
struct BlockKernels {
  FormatSelector* plain;
  FormatSelector* extended;  // needs the CPU feature of cpu/dot_extension.h; may be null
};

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_CONTRACTS_MATMUL_H_
