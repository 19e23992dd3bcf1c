// The contract between the kernels, which are compiled once for each Highway target, and the code
// that schedules them, which is compiled once. Kernels do not allocate, check or schedule.
#ifndef SLUICE_CPU_KERNELS_H_
#define SLUICE_CPU_KERNELS_H_

#include <cstddef>
#include <cstdint>

#include "backend/activation_list.h"
#include "backend/backend.h"
#include "backend/matrix.h"

namespace sluice::cpu {

// Longer vectors are used up to this many f32 lanes, so that buffers can have a fixed size.
inline constexpr size_t kMaxLanes = 16;

inline constexpr size_t kCacheLine = 64;

// Kernel tables hold f32, f16 and bf16 in this order.
inline constexpr size_t kFloatTypes = 3;
constexpr size_t FloatIndex(sluice_dtype dtype) { return dtype == SLUICE_BF16 ? 2 : dtype; }

// ---- Elementwise ----

struct MapOptions {
  Gating gating;
  // For f32: `out` is whole cache lines, to be written without reading them first. Other threads
  // see them only after hwy::FlushStream.
  bool past_cache = false;
};

// Maps `count` elements, a multiple of two vectors. Only gates read `up`.
using MapKernel = void (*)(const void* x, const void* up, void* out, size_t count,
                           const MapOptions& options);

struct MapKernels {
  MapKernel activate[kActivationCount];
  MapKernel gate[kActivationCount];
  MapKernel clamped_gate[kActivationCount];
  MapKernel widen;   // to f32
  MapKernel narrow;  // from f32
};

// ---- Softmax ----

// One row, of any length. `weights` has room for `count` floats; for f32 it may be `out`.
using SoftmaxKernel = void (*)(const void* x, void* out, size_t count, LogitScale scale,
                               float* weights);

// ---- Layers ----
//
// A panel is the weights of as many outputs as two vectors have lanes. Every packed float kernel
// sums an output in one order: a chain of multiply-adds from zero over each block of kDepth inputs,
// and those sums added in turn to the bias. So neither the batch nor the threads can change a bit,
// and rounding error grows far more slowly than in one long chain.

inline constexpr size_t kDepth = 256;

// The most outputs in one Product, and the row pitch of its sums. A multiple of every panel width.
inline constexpr size_t kGroup = 64;

// The most tokens in a register tile.
inline constexpr size_t kMaxTileRows = 12;

// Up to this many tokens, reading the weights is much of a layer's time.
inline constexpr size_t kFewRows = 32;

// A thread's room for weights on their way to its tiles.
struct alignas(kCacheLine) Workspace {
  float floats[kDepth * 2 * kMaxLanes];
  std::byte packed[BytesOf(SLUICE_Q8_0, kDepth) * 2 * kMaxLanes];
};

inline constexpr size_t kInt8Values = 32;

// Part of a token, rounded for integer dot products.
struct Int8Block {
  int8_t values[kInt8Values];
  float scale;
  // What the dot product with each half, or with the whole, starts from. In the latter case, the
  // second may hold the sum of `values`, as f32.
  uint32_t starts[2];
};

inline constexpr size_t kInt8RowBytes = kDepth / kInt8Values * sizeof(Int8Block);

// Tokens, laid out [block of kDepth columns][row], so that what a tile reads is contiguous and has
// its rows at constant offsets. They are f32, or what an Encoding made of that.
struct Tokens {
  std::byte* data;
  size_t row_bytes;
  size_t block_bytes;

  Tokens From(size_t row) const { return {data + row * row_bytes, row_bytes, block_bytes}; }
  std::byte* Row(size_t row, size_t col) const {
    return data + col / kDepth * block_bytes + row * row_bytes;
  }
  float* At(size_t row, size_t col) const {
    return reinterpret_cast<float*>(Row(row, col)) + col % kDepth;
  }
  Int8Block* BlockAt(size_t row, size_t col) const {
    return reinterpret_cast<Int8Block*>(Row(row, col)) + col % kDepth / kInt8Values;
  }
};

// The form in which a format's kernel reads tokens. By default, f32.
struct Encoding {
  // Writes `floats` to the first rows of `to`. They lie within one block of kDepth columns, and
  // `first_col` is a multiple of kInt8Values.
  void (*encode)(const Matrix& floats, const Tokens& to, size_t first_col) = nullptr;
  size_t row_bytes = kDepth * sizeof(float);
};

// sums[row][output] += tokens[row] . weights[output]. Sums past `outputs` hold anything afterwards.
struct Product {
  bool packed;
  const std::byte* weights;  // the first panel if packed, else the first row
  size_t stride;             // bytes from one panel, or row, to the next
  const std::byte* next;     // the weights that this thread reads after these; null if unknown
  size_t outputs;
  size_t inputs;
  Tokens tokens;
  size_t rows;
  // Of the whole call. A kernel that has two orders of summation chooses by this, so that the
  // choice does not depend on how the call was cut up for the threads.
  size_t batch_rows;
  float* sums;
  Workspace* workspace;
};

// All that the scheduler knows of a weight format.
struct Format {
  // Between up to a panel's worth of rows and that panel, which is as large as a full one's rows.
  void (*pack)(const Matrix& rows, std::byte* panel);
  void (*unpack)(const std::byte* panel, const Matrix& rows);
  void (*multiply)(const Product& product);
  size_t tile_rows;  // tokens in a register tile
  Encoding encoding;
};

using FormatTable = Format(const Matrix& matrix, const sluice_weights_options& options);

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_KERNELS_H_
