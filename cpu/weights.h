// A layer's weights on the CPU: packed into panels, or borrowed.
#ifndef SLUICE_CPU_WEIGHTS_H_
#define SLUICE_CPU_WEIGHTS_H_

#include <cstddef>
#include <memory>

#include "backend/backend.h"
#include "backend/buffer.h"
#include "cpu/contracts/matmul.h"
#include "cpu/row_scaling.h"
#include "cpu/targets.h"
#include "cpu/team.h"

namespace sluice::cpu {

// The rectangle of a layer's results that one task computes. It has at most kBlockN outputs, and
// starts at the first output of a panel.
struct OutputRegion {
  size_t first_row;
  size_t rows;
  size_t first_output;
  size_t outputs;
  size_t batch_rows;  // as in MatmulArgs
};

class CpuWeights final : public Weights {
 public:
  CpuWeights(const Target& target, const Team& team, const Matrix& matrix,
             const sluice_weights_options& options);
  // A slice: `count` outputs of `whole` from `first` on, which starts a panel if they are packed.
  // A null `bias` keeps theirs.
  CpuWeights(const CpuWeights& whole, size_t first, size_t count, const float* bias);

  void Read(const Matrix& out) const override;

  const Target& target() const { return target_; }
  // For a batch of that many rows.
  TileShape tile_shape(size_t rows) const {
    return {rows == 1 ? format_.panel_width : format_.tile.outputs, format_.tile.rows};
  }
  const InputEncoding& encoding() const { return format_.encoding; }
  RowScaler scaler() const { return {*target_.scaling, format_.encoding}; }

  // Computes tokens * transpose(weights) + bias for `region` into `sums`, and returns a view of
  // them. `next` is the weights that this thread multiplies next, to prefetch, or null.
  Matrix Multiply(const Tokens& tokens, const OutputRegion& region, const std::byte* next,
                  float* sums, WeightBuffers* buffers) const;

  // Where the weights of `region` begin.
  const std::byte* WeightsOf(const OutputRegion& region) const {
    return borrowed.Empty() ? Panel(region.first_output / format_.panel_width)
                            : borrowed.Row(region.first_output);
  }

 private:
  size_t Panels() const { return DivCeil(outputs, format_.panel_width); }
  std::byte* Panel(size_t index) const { return panels_ + index * panel_bytes_; }
  // The bytes of a panel that hold its first `count` inputs.
  size_t PanelBytes(size_t count) const {
    return SaturatingMulAdd(count / BlockOf(dtype).values, format_.panel_block_bytes);
  }
  void CopyBias(const void* bias);
  Matrix RowsOfPanel(const Matrix& matrix, size_t index) const;
  void ScaleDownRow(const MatmulArgs& args, size_t row, const float* bias) const;

  const Target& target_;
  const WeightFormat format_;
  size_t panel_bytes_ = 0;
  std::shared_ptr<Buffer> packed_;  // shared with slices
  std::byte* panels_ = nullptr;     // the first of this layer's, within packed_
  Buffer bias_;
};

inline const CpuWeights& OnCpu(const Weights& weights) {
  return static_cast<const CpuWeights&>(weights);
}

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_WEIGHTS_H_
