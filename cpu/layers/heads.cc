// A product for each head, by the matrices of a stack. Each row block takes two phases:
//
//   load             each head of each token, widened to f32 and encoded
//   ComputeOutputs   a job for each head

#include <algorithm>

#include "cpu/layers.h"
#include "cpu/layers/jobs.h"
#include "cpu/layers/plan.h"
#include "cpu/layers/tokens.h"

namespace sluice::cpu {
namespace {

// One head of `count` tokens from `first` on.
Matrix RowsOf(const Heads& heads, size_t head, size_t first, size_t count) {
  return {heads.size == 0 ? nullptr : heads.Vector(first, head), count, heads.size,
          heads.size == 0 ? 0 : heads.token_bytes, heads.dtype};
}

}  // namespace

void RunHeads(Queue& queue, const Stack& stack, const Heads& x, const Heads& out) {
  const CpuWeights& weights = OnCpu(*stack.weights);
  const size_t heads_per_matrix = x.heads / stack.count;
  Demand demand;
  demand.limits = kStackLimits;
  demand.slot_bytes = TokenBytes(weights);
  demand.slots_per_row = x.heads;
  demand.multiply_adds_per_slot = SaturatingMulAdd(weights.outputs, weights.inputs);

  const auto run = [=, &weights](Worker& worker, const LayerScratch& own, size_t first,
                                 const Matrix& block) {
    const auto operand = [&](size_t head) {
      std::byte* next = own.slots + head * block.rows * TokenBytes(weights);
      return TakeTokens(weights, block.rows, next, head / heads_per_matrix);
    };
    // With few tokens, a task loads several heads.
    const size_t task_heads =
        DivCeil(kTaskValues, std::min(kRowsPerTask, block.rows) * std::max<size_t>(x.size, 1));
    const size_t down = DivCeil(block.rows, kRowsPerTask);
    worker.Phase(DivCeil(x.heads, task_heads) * down, [&](size_t task) {
      const size_t row = task % down * kRowsPerTask;
      const size_t rows = std::min(kRowsPerTask, block.rows - row);
      const size_t begin = task / down * task_heads;
      for (size_t head = begin; head < std::min(begin + task_heads, x.heads); ++head) {
        worker.Note(rows * x.size);
        LoadTokens(RowsOf(x, head, first + row, rows), operand(head).FromRow(row), own.buffers);
      }
    });
    const auto job = [&](size_t head) {
      return OutputJob{operand(head), 0, RowsOf(out, head, first, block.rows)};
    };
    JobRunner(worker, own).ComputeOutputs({{x.heads, job}});
  };
  Plan(queue.team.size(), demand, RowsOf(x, 0, 0, x.tokens)).Submit(queue, run);
}

}  // namespace sluice::cpu
