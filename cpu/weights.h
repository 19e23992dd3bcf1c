// A layer's weights on the CPU: packed into panels, or borrowed.
#ifndef SLUICE_CPU_WEIGHTS_H_
#define SLUICE_CPU_WEIGHTS_H_

#include <cstddef>

#include "backend/backend.h"
#include "backend/buffer.h"
#include "cpu/kernels.h"
#include "cpu/targets.h"
#include "cpu/team.h"

namespace sluice::cpu {

// A rectangle of a layer's results: at most kGroup outputs, starting on a panel's edge.
struct Patch {
  size_t first_row;
  size_t rows;
  size_t first_output;
  size_t outputs;
  size_t batch_rows;  // as in Product
};

// What a patch is a multiple of.
struct Geometry {
  size_t pair;
  size_t tile_rows;
};

class CpuWeights final : public Weights {
 public:
  CpuWeights(const Target& target, const Team& team, const Matrix& matrix,
             const sluice_weights_options& options);

  void Read(const Matrix& out) const override;

  const Target& target() const { return target_; }
  Geometry geometry() const { return {target_.pair, format_.tile_rows}; }
  const Encoding& encoding() const { return format_.encoding; }

  // Computes tokens * transpose(weights) + bias for `patch` into `sums`, and returns a view of it.
  // `next` is the Start of what this thread multiplies next, or null.
  Matrix Multiply(const Tokens& tokens, const Patch& patch, const std::byte* next, float* sums,
                  Workspace* workspace) const;

  // Where the weights of `patch` begin.
  const std::byte* Start(const Patch& patch) const {
    return borrowed.Empty() ? Panel(patch.first_output / target_.pair)
                            : borrowed.Row(patch.first_output);
  }

 private:
  size_t Panels() const { return DivCeil(outputs, target_.pair); }
  std::byte* Panel(size_t index) const { return panels_.data() + index * panel_bytes_; }
  Matrix RowsOfPanel(const Matrix& matrix, size_t index) const;

  const Target& target_;
  const Format format_;
  size_t panel_bytes_ = 0;
  Buffer panels_;
  Buffer bias_;
};

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_WEIGHTS_H_
