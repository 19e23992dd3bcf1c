// A layer's weights on the CPU, or those of a whole stack, and the kernels that read them.
#ifndef SLUICE_CPU_WEIGHTS_H_
#define SLUICE_CPU_WEIGHTS_H_

#include <algorithm>
#include <cstddef>

#include "backend/backend.h"
#include "backend/layers.h"
#include "cpu/contracts/matmul.h"
#include "cpu/row_scaling.h"
#include "cpu/stage.h"
#include "cpu/targets.h"

namespace sluice::cpu {

// The rectangle of a layer's results that one task computes. It starts at a multiple of its
// kernel's tile, and has at most kBlockN outputs unless that kernel is wide.
struct OutputRegion {
  size_t first_row;
  size_t rows;
  size_t first_output;
  size_t outputs;
  size_t job_rows;  // of which `rows` are a part; they choose the kernel
};

// What CpuWeights::Multiply leaves in a worker's scratch.
struct RegionSums {
  // The N block that starts at that output of the region.
  Matrix From(size_t output) const {
    return {reinterpret_cast<std::byte*>(sums + output * rows), rows,
            std::min(kBlockN, outputs - output), kBlockN * sizeof(float)};
  }

  float* sums;
  size_t rows;
  size_t outputs;
};

// Owns no memory: see cpu/storage.h. A single layer is a stack of one, whose `matrix` is 0.
class CpuWeights : public Weights {
 public:
  // If `options` say to pack, call Pack before anything else.
  CpuWeights(const Target& target, const Matrices& source, const sluice_weights_options& options);
  // A slice: `count` outputs of `whole` from `first` on, which starts a panel if it has those.
  CpuWeights(const CpuWeights& whole, size_t first, size_t count, const float* bias_to_borrow);

  // The size of the copy of one matrix, a multiple of kCacheLine.
  size_t PackedBytes() const;
  // Copies `source` to `memory`, which has that much for each matrix, and reads it there.
  void Pack(const Team& team, const Matrices& source, std::byte* memory);
  // f32, with a row for each matrix. They are read in place.
  void SetBiases(const Matrix& biases) { biases_ = biases; }
  const Matrix& biases() const { return biases_; }

  void Read(const Matrix& out) const override { Read(0, out); }
  void Read(size_t matrix, const Matrix& out) const;

  const Target& target() const { return target_; }
  const InputEncoding& encoding() const { return kernels_->encoding; }
  RowScaler scaler() const { return {*target_.scaling, encoding()}; }

  // For a job of that many rows.
  const MatmulKernel& kernel(size_t rows) const {
    const MatmulKernel* chosen = kernels_;
    while (chosen->max_rows < rows) ++chosen;
    return *chosen;
  }

  // Computes tokens * transpose(weights) + bias for `region` into `sums`. `next` is the weights
  // that this thread multiplies next, to prefetch, or null.
  RegionSums Multiply(size_t matrix, const Tokens& tokens, const OutputRegion& region,
                      const std::byte* next, float* sums, WeightBuffers* buffers) const;

  // Where the weights of that output begin, from that input on.
  std::byte* At(size_t matrix, size_t output, size_t input = 0) const;

 private:
  Layout layout() const { return kernels_->layout; }
  size_t PackedStride() const;
  // A copy is made in pieces of a panel's outputs, whatever its layout.
  size_t Pieces() const { return inputs == 0 ? 0 : DivCeil(outputs, target_.panel_width()); }
  PanelSource PieceOf(const Matrix& original, size_t piece) const;
  void ScaleDownRow(const MatmulKernel& kernel, const MatmulArgs& args, size_t row,
                    const float* bias) const;
  size_t OffsetOf(size_t output, size_t input) const;

  const Target& target_;
  const MatmulKernel* kernels_;  // in a KernelTable
  std::byte* data_;
  size_t stride_;  // as in MatmulArgs
  size_t matrix_stride_;
  Matrix biases_;
};

inline const CpuWeights& OnCpu(const Weights& weights) {
  return static_cast<const CpuWeights&>(weights);
}

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_WEIGHTS_H_
