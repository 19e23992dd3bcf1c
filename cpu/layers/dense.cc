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
  InputLayers(const Linear* layers, size_t count) {
    for (size_t i = 0; i < count; ++i) Add(OnCpu(*layers[i].weights));
  }
  explicit InputLayers(const Ffn& ffn) {
    Add(OnCpu(*ffn.up));
    if (ffn.gate != nullptr) Add(OnCpu(*ffn.gate));
  }

  // For one token in every encoding.
  size_t token_bytes() const { return token_bytes_; }

  void TakeTokens(size_t rows, std::byte*& next) {
    for (size_t i = 0; i < size_; ++i) {
      tokens_[i] = first_alike_[i] == i ? cpu::TakeTokens(*layers_[i], rows, next).tokens
                                        : tokens_[first_alike_[i]];
    }
  }

  // The phase that fills the tokens.
  void Load(Worker& worker, const LayerScratch& own, const Matrix& x) const {
    const size_t task_rows = RowsPerLoad(x.cols);
    worker.Phase(DivCeil(x.rows, task_rows), [&](size_t task) {
      const size_t row = task * task_rows;
      const Matrix rows = x.Rows(row, std::min(task_rows, x.rows - row));
      for (size_t i = 0; i < size_; ++i) {
        if (first_alike_[i] != i) continue;
        worker.Note(rows.rows * rows.cols);
        LoadTokens(rows, (*this)[i].FromRow(row), own.buffers);
      }
    });
  }

  Operand operator[](size_t index) const { return {layers_[index], tokens_[index]}; }

 private:
  void Add(const CpuWeights& layer) {
    size_t first = 0;
    while (first < size_ && !SameEncoding(*layers_[first], layer)) ++first;
    if (first == size_) token_bytes_ = SaturatingMulAdd(1, TokenBytes(layer), token_bytes_);
    first_alike_[size_] = first;
    layers_[size_++] = &layer;
  }

  size_t size_ = 0;
  size_t token_bytes_ = 0;
  // Only the first size_ of these are set.
  const CpuWeights* layers_[kMaxGroupLayers];
  Tokens tokens_[kMaxGroupLayers];
  size_t first_alike_[kMaxGroupLayers];  // the first layer with the same encoding
};

}  // namespace

void RunLinears(Queue& queue, const Linear* given, size_t count, const Matrix& x) {
  Demand demand;
  demand.limits = kLimits;
  demand.slot_bytes = InputLayers(given, count).token_bytes();
  demand.tile_rows = OnCpu(*given[0].weights).kernel(x.rows).tile_rows;
  for (size_t i = 0; i < count; ++i) {
    demand.multiply_adds_per_slot =
        SaturatingMulAdd(given[i].out.cols, x.cols, demand.multiply_adds_per_slot);
  }
  demand.crosses_rows = CrossesRows(x, given[0].out);

  const Linear* layers = queue.Keep(given, count);
  const auto run = [=](Worker& worker, const LayerScratch& own, size_t row, const Matrix& block) {
    InputLayers inputs(layers, count);
    std::byte* next = own.slots;
    inputs.TakeTokens(own.block_slots, next);
    inputs.Load(worker, own, block);
    const auto job = [&](size_t i) {
      return OutputJob{inputs[i], 0, layers[i].out.Rows(row, block.rows)};
    };
    JobRunner(worker, own).ComputeOutputs({{count, job}});
  };
  Plan(queue.team.size(), demand, x).Submit(queue, run);
}

void RunFfn(Queue& queue, const Ffn& ffn, const Matrix& x, const Matrix& out) {
  const CpuWeights& down = OnCpu(*ffn.down);
  Demand demand;
  demand.limits = kLimits;
  demand.slot_bytes = SaturatingMulAdd(1, InputLayers(ffn).token_bytes(), TokenBytes(down));
  demand.tile_rows = down.kernel(x.rows).tile_rows;
  demand.multiply_adds_per_slot = SaturatingMulAdd(down.inputs, x.cols + out.cols);
  demand.crosses_rows = CrossesRows(x, out);

  const auto run = [=, &down](Worker& worker, const LayerScratch& own, size_t row,
                              const Matrix& block) {
    InputLayers inputs(ffn);
    std::byte* next = own.slots;
    inputs.TakeTokens(own.block_slots, next);
    const Operand hidden = TakeTokens(down, own.block_slots, next);
    const auto hidden_job = [&](size_t /*index*/) {
      return HiddenJob{ffn.gate != nullptr ? inputs[1] : Operand{}, inputs[0], hidden, block.rows};
    };
    const auto output_job = [&](size_t /*index*/) {
      return OutputJob{hidden, 0, out.Rows(row, block.rows)};
    };
    inputs.Load(worker, own, block);
    JobRunner runner(worker, own);
    runner.ComputeHidden({{1, hidden_job}}, ffn.f, ffn.gating);
    runner.ComputeOutputs({{1, output_job}});
  };
  Plan(queue.team.size(), demand, x).Submit(queue, run);
}

Needs MostLayerNeeds(size_t threads, size_t rows, size_t cols) {
  Demand demand;
  demand.limits = kLimits;
  // Up's inputs, gate's and the hidden vector, as f32, which is the widest encoding. That is also
  // room for a group's inputs in every encoding of one target.
  demand.slot_bytes = SaturatingMulAdd(3, TokenBytes(InputEncoding(), cols));
  return Plan::MostNeeds(threads, demand, kMaxTileRows, rows,
                         SaturatingMulAdd(rows, SaturatingMulAdd(cols, sizeof(float))));
}

}  // namespace sluice::cpu
