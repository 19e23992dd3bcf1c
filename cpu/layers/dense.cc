// Linear layers and the FFN, in which every token goes through every layer. Each row block takes
// these phases, of which linear layers skip the second:
//
//   load             x, widened to f32 and encoded    -> inputs
//   ComputeHidden    f(gate(inputs)) * up(inputs)     -> hidden
//   ComputeOutputs   down(hidden), narrowed           -> out
//
// Inputs and hidden are stored in the InputEncoding of the layer that reads them, so each is
// rounded once.

#include <algorithm>

#include "cpu/layers.h"
#include "cpu/layers/jobs.h"
#include "cpu/layers/plan.h"
#include "cpu/layers/tokens.h"

namespace sluice::cpu {
namespace {

// Reading the weights is a small share of the time once a block is as high as a task can be. Wide
// layers get fewer rows.
constexpr BlockLimits kLimits{kMaxRegionRows, size_t{32} << 20};

// The layers that read x. Those with the same encoding share their tokens.
class InputLayers {
 public:
  void Add(const CpuWeights& layer) {
    size_t first = 0;
    while (first < size_ && !SameEncoding(*operands_[first].weights, layer)) ++first;
    if (first == size_) token_bytes_ = SaturatingMulAdd(1, TokenBytes(layer), token_bytes_);
    first_alike_[size_] = first;
    operands_[size_++].weights = &layer;
  }

  // For one token in every encoding.
  size_t token_bytes() const { return token_bytes_; }

  void TakeTokens(size_t rows, std::byte*& next) {
    for (size_t i = 0; i < size_; ++i) {
      operands_[i].tokens = first_alike_[i] == i
                                ? cpu::TakeTokens(*operands_[i].weights, rows, next).tokens
                                : operands_[first_alike_[i]].tokens;
    }
  }

  // The phase that fills the tokens.
  void Load(Worker& worker, const WorkerScratch& own, const Matrix& x) const {
    worker.Phase(DivCeil(x.rows, kRowsPerTask), [&](size_t task) {
      const size_t row = task * kRowsPerTask;
      const Matrix rows = x.Rows(row, std::min(kRowsPerTask, x.rows - row));
      for (size_t i = 0; i < size_; ++i) {
        if (first_alike_[i] == i) LoadTokens(rows, operands_[i].FromRow(row), own.buffers);
      }
    });
  }

  const Operand& operator[](size_t index) const { return operands_[index]; }

 private:
  size_t size_ = 0;
  size_t token_bytes_ = 0;
  Operand operands_[kMaxGroupLayers];
  size_t first_alike_[kMaxGroupLayers];  // the first layer with the same encoding
};

}  // namespace

void RunLinears(const Team& team, Buffer& scratch, const Linear* layers, size_t count,
                const Matrix& x) {
  InputLayers inputs;
  size_t multiply_adds = 0;
  for (size_t i = 0; i < count; ++i) {
    inputs.Add(OnCpu(*layers[i].weights));
    multiply_adds = SaturatingMulAdd(layers[i].out.cols, x.cols, multiply_adds);
  }
  const size_t tile_rows = inputs[0].weights->kernel(x.rows).tile_rows;
  const Plan plan(team,
                  {kLimits,
                   {inputs.token_bytes(), 0},
                   1,
                   tile_rows,
                   multiply_adds,
                   CrossesRows(x, layers[0].out)},
                  x, scratch);
  std::byte* next = plan.shared();
  inputs.TakeTokens(plan.block_rows(), next);

  plan.Run([&](Worker& worker, const WorkerScratch& own, size_t row, const Matrix& block) {
    const auto job = [&](size_t i) {
      return OutputJob{inputs[i], 0, layers[i].out.Rows(row, block.rows)};
    };
    inputs.Load(worker, own, block);
    JobRunner(worker, own, plan.threads()).ComputeOutputs({count, job});
  });
}

void RunFfn(const Team& team, Buffer& scratch, const Ffn& ffn, const Matrix& x, const Matrix& out) {
  InputLayers inputs;
  inputs.Add(OnCpu(*ffn.up));
  if (ffn.gate != nullptr) inputs.Add(OnCpu(*ffn.gate));
  const CpuWeights& down = OnCpu(*ffn.down);
  const size_t token_bytes = SaturatingMulAdd(1, inputs.token_bytes(), TokenBytes(down));
  const size_t multiply_adds = SaturatingMulAdd(down.inputs, x.cols + out.cols);
  const Plan plan(team,
                  {kLimits,
                   {token_bytes, 0},
                   1,
                   down.kernel(x.rows).tile_rows,
                   multiply_adds,
                   CrossesRows(x, out)},
                  x, scratch);
  std::byte* next = plan.shared();
  inputs.TakeTokens(plan.block_rows(), next);
  const Operand hidden = TakeTokens(down, plan.block_rows(), next);

  plan.Run([&](Worker& worker, const WorkerScratch& own, size_t row, const Matrix& block) {
    const auto hidden_job = [&](size_t /*index*/) {
      return HiddenJob{ffn.gate != nullptr ? inputs[1] : Operand{}, inputs[0], hidden, block.rows};
    };
    const auto output_job = [&](size_t /*index*/) {
      return OutputJob{hidden, 0, out.Rows(row, block.rows)};
    };
    inputs.Load(worker, own, block);
    JobRunner runner(worker, own, plan.threads());
    runner.ComputeHidden({1, hidden_job}, ffn.f, ffn.gating);
    runner.ComputeOutputs({1, output_job});
  });
}

size_t MaxLayerScratch(const Team& team, size_t rows, size_t cols) {
  // Up's inputs, gate's and the hidden vector, as f32, which is the widest encoding. That is also
  // room for a group's inputs in every encoding of one target.
  const SlotNeeds slot{SaturatingMulAdd(3, TokenBytes(InputEncoding(), cols)), 0};
  return Plan::MaxBytes(team, kLimits, slot, kMaxTileRows, rows,
                        SaturatingMulAdd(rows, SaturatingMulAdd(cols, sizeof(float))));
}

}  // namespace sluice::cpu
