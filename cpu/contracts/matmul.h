// The contract of the matmul kernels, which compute sums += tokens * transpose(weights).
//
//   tokens    rows x inputs      (M x K) the layer's input: a row for each token
//   weights   outputs x inputs   (N x K)
//   sums      rows x outputs     (M x N) f32; the caller starts them at the bias
//
// The kernels for one layout all sum an output in the same order, so neither the batch nor the
// threads can change a bit. For floats in panels or columns, each K block (kBlockK consecutive
// inputs) is a chain of multiply-adds that starts from zero, and the blocks' results are added to
// `sums` in turn. So rounding error grows far more slowly than in one long chain.
// cpu/simd/floats/rows-inl.h and cpu/simd/blocks/dot-inl.h have the other two orders.
#ifndef SLUICE_CPU_CONTRACTS_MATMUL_H_
#define SLUICE_CPU_CONTRACTS_MATMUL_H_

#include <cstddef>
#include <cstdint>

#include "backend/matrix.h"
#include "cpu/contracts/common.h"
#include "cpu/contracts/tokens.h"

namespace sluice::cpu {

// Outputs in an N block, and the row stride of a kernel's sums, in floats. It is a multiple of
// every target's panel width.
inline constexpr size_t kBlockN = 64;

// A call for several N blocks has at most this many rows of sums in all.
inline constexpr size_t kMaxWideRows = 64;

// The most rows in a register tile: the part of `sums` that a microkernel holds in registers.
inline constexpr size_t kMaxTileRows = 12;

// Up to this many rows, a layer spends much of its time waiting for weights to come from memory.
inline constexpr size_t kFewRows = 32;

// One thread's buffers for the K block of weights that it is multiplying.
struct alignas(kCacheLine) WeightBuffers {
  // One panel, as the float microkernel reads it.
  float unpacked[kBlockK * 2 * kMaxLanes];
  // kBlockN outputs of block weights: a byte for each, a scale and a min for each 16, and one more
  // scale for all.
  float codes[(kBlockK / 4 + 2 * kBlockK / 16 + 1) * kBlockN];
  // The words of one vector of outputs' GGUF blocks, transposed. Q8_0 is the largest format.
  float transposed[BytesOf(SLUICE_Q8_0, kBlockK) / 4 * kMaxLanes];
};

// How a kernel expects its weights to lie in memory.
enum class Layout {
  kRows,     // [output][input], as in GGUF and torch.nn.Linear
  kColumns,  // [input][output]
  kPanels,   // packed floats: [panel][input][output], where a panel is two vectors of outputs
  kWords,    // packed blocks: [vector of outputs][32-bit word of a row][output]
};

// One kernel call: sums[row * kBlockN + output] += dot(tokens[row], weights[output]).
struct MatmulArgs {
  // The sums of a call with several N blocks are [N block][row][output within the block].
  float* SumsAt(size_t row, size_t output) const {
    return sums + (output / kBlockN * rows + row) * kBlockN + output % kBlockN;
  }

  const std::byte* weights;  // of the first output and input
  Layout layout;
  size_t stride;  // bytes from one row, column or panel to the next; for kWords, those of a row
  // The `weights` of this thread's next call, to prefetch. Null if unknown.
  const std::byte* next_weights;
  size_t outputs;  // at most kBlockN, unless the kernel is wide
  size_t inputs;
  Tokens tokens;
  size_t rows;
  float* sums;  // the kernel may leave anything in the rest of its last N block
  WeightBuffers* buffers;
};

// The weights of one panel's outputs. Floats may be in either orientation.
struct PanelSource {
  std::byte* data;
  size_t outputs;
  size_t inputs;
  size_t output_bytes;  // from one output to the next
  size_t input_bytes;
};

struct PanelPacking {
  void (*pack)(const PanelSource& from, std::byte* panel);
  void (*unpack)(const std::byte* panel, const PanelSource& to);
};

// Instructions that only some of a target's CPUs have, as bits.
using CpuFeatures = uint32_t;
inline constexpr CpuFeatures kDotExtension = 1;  // see cpu/dot_extension.h

// A row of a KernelTable. The functions fill one in by name.
struct MatmulKernel {
  constexpr explicit MatmulKernel(void (*function)(const MatmulArgs&), Layout of = Layout::kRows)
      : multiply(function), layout(of) {}

  constexpr MatmulKernel& UpToRows(size_t rows) { return max_rows = rows, *this; }
  constexpr MatmulKernel& Tile(size_t vectors, size_t rows) {
    return tile_vectors = vectors, tile_rows = rows, *this;
  }
  constexpr MatmulKernel& Wide() { return wide = true, *this; }
  constexpr MatmulKernel& Needs(CpuFeatures bits) { return features = bits, *this; }
  constexpr MatmulKernel& InputsInMultiplesOf(size_t count) { return input_step = count, *this; }
  constexpr MatmulKernel& RoundsInputsTo(const InputEncoding& to) { return encoding = to, *this; }
  constexpr MatmulKernel& PackedAs(Layout as, const PanelPacking& by) {
    return layout = as, packing = by, *this;
  }

  void (*multiply)(const MatmulArgs& args);
  Layout layout;
  size_t max_rows = SIZE_MAX;
  // Tasks are cut at multiples of the register tile: vectors of outputs, and rows.
  size_t tile_vectors = 2;
  size_t tile_rows = 1;
  bool wide = false;  // whether it is faster on several N blocks in one call
  CpuFeatures features = 0;
  size_t input_step = 1;
  InputEncoding encoding;  // any but the default needs fast precision
  PanelPacking packing{};  // for a packed layout
};

// The kernels for one dtype on one target, best first. Weights take the first that their CPU,
// layout, precision and inputs allow. A batch that is too large for that one takes the next that
// has room for it. So kernels that differ only in max_rows are neighbours, give the same bits, and
// end with one that has no limit.
struct KernelTable {
  const MatmulKernel* begin() const { return kernels; }
  const MatmulKernel* end() const { return kernels + size; }

  const MatmulKernel* kernels;
  size_t size;
};

using KernelsOf = KernelTable(sluice_dtype dtype);

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_CONTRACTS_MATMUL_H_
