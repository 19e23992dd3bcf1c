// A mixture of experts. The slots of each row block are grouped into a batch for each expert, and
// each batch is a job. The block then takes these phases:
//
//   Scatter          each token, encoded once, and copied to its slots   -> the batches' inputs
//   ComputeHidden    f(gate(inputs)) * up(inputs), for every batch       -> the batches' hidden
//   ComputeOutputs   down(hidden), for every batch                       -> results, in f32
//   Combine          the weighted sum of each token's results, in order  -> out
//
// Experts that have only `down` skip the second.
//
// The results would be most of the scratch. So the last two phases take a band of the columns at a
// time, which still reads each weight once, and keeps the results in the cache.

#include <algorithm>
#include <new>

#include "cpu/elementwise.h"
#include "cpu/layers.h"
#include "cpu/layers/expert_batches.h"
#include "cpu/layers/jobs.h"
#include "cpu/layers/plan.h"
#include "cpu/layers/tokens.h"

namespace sluice::cpu {
namespace {

// A block has at least one token, however large. A reservation allows for this many slots in it.
constexpr size_t kMaxReservedPerToken = 256;
// The results of one band.
constexpr size_t kMaxResultBytes = size_t{8} << 20;
// The most columns in one task of Combine, so that even one token's sum is shared among threads.
constexpr size_t kCombinedCols = 256;

bool GateHasOwnInputs(const ExpertLayers& expert) {
  return expert.gate != nullptr && !SameEncoding(OnCpu(*expert.gate), OnCpu(*expert.up));
}

// For one slot's inputs and hidden vector.
size_t TokenBytesOf(const ExpertLayers& expert) {
  if (expert.up == nullptr) return TokenBytes(OnCpu(*expert.down));
  const size_t bytes =
      SaturatingMulAdd(1, TokenBytes(OnCpu(*expert.up)), TokenBytes(OnCpu(*expert.down)));
  return GateHasOwnInputs(expert) ? SaturatingMulAdd(1, TokenBytes(OnCpu(*expert.gate)), bytes)
                                  : bytes;
}

// A band is never wider than this, so that a reservation need not know the number of outputs.
size_t MaxBandCols(size_t inputs) {
  return std::min(RoundUp(std::max<size_t>(inputs, 1), kBlockN), kMaxResultBytes / sizeof(float));
}

// Bands of about equal width.
size_t BandCols(size_t slots, size_t inputs, size_t outputs) {
  const size_t fitting = kMaxResultBytes / sizeof(float) / std::min(slots, kStackLimits.slots);
  const size_t most = std::min(fitting / kBlockN * kBlockN, MaxBandCols(inputs));
  return RoundUp(DivCeil(outputs, DivCeil(outputs, most)), kBlockN);
}

// The scratch that the workers share. Each has a row for every slot, in the order of the batches.
struct SharedScratch {
  std::byte* tokens;
  size_t token_bytes;  // in a row of `tokens`: what the largest of the experts needs
  Matrix results;
};

// One worker's way through one row block.
class RowBlock {
 public:
  RowBlock(Worker& worker, const LayerScratch& own, const SharedScratch& shared,
           const Mixture& mixture, const Routing& routing)
      : worker_(worker),
        own_(own),
        shared_(shared),
        mixture_(mixture),
        routing_(routing),
        batches_(*reinterpret_cast<const ExpertBatches*>(own.record)) {}

  void Run(const Target& target, const Matrix& x, const Matrix& out) {
    static_assert(sizeof(ExpertBatches) <= kCacheLine);
    worker_.Alone([&] {
      new (own_.record) ExpertBatches(routing_, mixture_.experts.size(), own_.record + kCacheLine);
    });
    InSlices(worker_, x.rows, x.cols, [&](size_t token) { Scatter(token, x.Rows(token, 1)); });

    JobRunner runner(worker_, own_);
    const auto hidden_job = [&](size_t batch) { return JobOf(batch); };
    if (!mixture_.linear) {
      runner.ComputeHidden({{routing_.slots(), hidden_job}, &batches_.size()}, mixture_.f,
                           mixture_.gating);
    }

    for (size_t col = 0; col < out.cols; col += shared_.results.cols) {
      const size_t cols = std::min(shared_.results.cols, out.cols - col);
      const auto output_job = [&](size_t index) {
        const ExpertBatches::Batch& batch = batches_[index];
        return OutputJob{JobOf(index).down, col,
                         shared_.results.Rows(batch.first_row, batch.rows).Cols(0, cols)};
      };
      runner.ComputeOutputs({{routing_.slots(), output_job}, &batches_.size()});
      Combine(NarrowMap(target, out.dtype), out.Cols(col, cols));
    }
  }

 private:
  HiddenJob JobOf(size_t index) const {
    const ExpertBatches::Batch& batch = batches_[index];
    const ExpertLayers expert = mixture_.experts[batch.expert];
    std::byte* next = shared_.tokens + batch.first_row * shared_.token_bytes;
    const Operand down = TakeTokens(OnCpu(*expert.down), batch.rows, next, expert.matrix);
    if (expert.up == nullptr) return {{}, down, down, batch.rows};
    const Operand up = TakeTokens(OnCpu(*expert.up), batch.rows, next, expert.matrix);
    if (expert.gate == nullptr) return {{}, up, down, batch.rows};
    const CpuWeights& gate = OnCpu(*expert.gate);
    return {GateHasOwnInputs(expert) ? TakeTokens(gate, batch.rows, next, expert.matrix)
                                     : Operand{&gate, up.tokens, expert.matrix},
            up, down, batch.rows};
  }

  // Stores one token, `x`, in the inputs of each of its slots.
  void Scatter(size_t token, const Matrix& x) const {
    // Where the token is in each encoding so far. One target has fewer encodings than this. Past
    // it, the token is merely encoded again.
    constexpr size_t kRemembered = 8;
    Operand encoded[kRemembered];
    size_t encodings = 0;
    const auto store = [&](const Operand& to) {
      for (size_t i = 0; i < encodings; ++i) {
        if (SameEncoding(*encoded[i].weights, *to.weights)) return CopyToken(encoded[i], to);
      }
      LoadTokens(x, to, own_.buffers);
      if (encodings < kRemembered) encoded[encodings++] = to;
    };
    for (size_t j = 0; j < routing_.per_token; ++j) {
      const ExpertBatches::Place& place = batches_.PlaceOf(token * routing_.per_token + j);
      if (place.skipped()) continue;
      const HiddenJob job = JobOf(place.batch);
      store(job.up.FromRow(place.row));
      if (job.gate && job.gate.tokens.data != job.up.tokens.data)
        store(job.gate.FromRow(place.row));
    }
  }

  // The phase that turns one band's results into that band of `out`.
  void Combine(const Map& narrow, const Matrix& out) {
    const size_t across = DivCeil(out.cols, kCombinedCols);
    InSlices(worker_, out.rows * across, routing_.per_token * kCombinedCols, [&](size_t piece) {
      const size_t row = piece / across, col = piece % across * kCombinedCols;
      const size_t cols = std::min(kCombinedCols, out.cols - col);
      alignas(kCacheLine) float sums[kCombinedCols];
      SumResults(row, col, cols, sums);
      narrow({reinterpret_cast<std::byte*>(sums), 1, cols}, out.Rows(row, 1).Cols(col, cols));
    });
  }

  void SumResults(size_t token, size_t col, size_t cols, float* __restrict sums) const {
    bool empty = true;
    for (size_t j = 0; j < routing_.per_token; ++j) {
      const size_t slot = token * routing_.per_token + j;
      const ExpertBatches::Place& place = batches_.PlaceOf(slot);
      if (place.skipped()) continue;
      const size_t row = batches_[place.batch].first_row + place.row;
      const float* result = reinterpret_cast<const float*>(shared_.results.Row(row)) + col;
      const float weight = routing_.WeightOf(slot);
      if (empty) {  // adding to +0 would lose the sign of a -0
        for (size_t i = 0; i < cols; ++i) sums[i] = weight * result[i];
      } else {
        for (size_t i = 0; i < cols; ++i) sums[i] += weight * result[i];
      }
      empty = false;
    }
    if (empty) std::fill_n(sums, cols, 0.0f);
  }

  Worker& worker_;
  const LayerScratch& own_;
  const SharedScratch& shared_;
  const Mixture& mixture_;
  const Routing routing_;
  const ExpertBatches& batches_;  // the leader's record
};

}  // namespace

void RunExperts(Queue& queue, const Mixture& mixture, const Matrix& x, const Matrix& out) {
  size_t token_bytes = 0;
  Demand demand;
  mixture.ForEachShape([&](const ExpertLayers& expert) {
    token_bytes = std::max(token_bytes, TokenBytesOf(expert));
    demand.multiply_adds_per_slot = std::max(
        demand.multiply_adds_per_slot, SaturatingMulAdd(expert.down->inputs, x.cols + out.cols));
  });
  demand.limits = kStackLimits;
  demand.slots_per_row = std::max<size_t>(mixture.routing.per_token, 1);
  const size_t band_cols = BandCols(x.rows * demand.slots_per_row, x.cols, out.cols);
  const size_t band_bytes = band_cols * sizeof(float);
  demand.slot_bytes = SaturatingMulAdd(1, token_bytes, band_bytes);
  demand.record_slot_bytes = ExpertBatches::kBytesPerSlot;
  demand.crosses_rows = CrossesRows(x, out);

  const auto run = [=, &target = queue.target](Worker& worker, const LayerScratch& own, size_t row,
                                               const Matrix& block) {
    if (row == 0) worker.Check([&] { mixture.routing.Check(mixture.experts.size()); });
    const SharedScratch shared{own.slots + own.block_slots * band_bytes,
                               token_bytes,
                               {own.slots, own.block_slots, band_cols, band_bytes}};
    RowBlock(worker, own, shared, mixture, mixture.routing.Rows(row, block.rows))
        .Run(target, block, out.Rows(row, block.rows));
  };
  Plan(queue.team.size(), demand, x).Submit(queue, run);
}

Needs MostExpertNeeds(size_t threads, size_t rows, size_t cols) {
  Demand demand;
  demand.limits = kStackLimits;
  // Up's inputs, gate's and the hidden vector, in the widest encoding, and a band of results.
  demand.slot_bytes =
      SaturatingMulAdd(3, TokenBytes(InputEncoding(), cols), MaxBandCols(cols) * sizeof(float));
  demand.record_slot_bytes = ExpertBatches::kBytesPerSlot;
  return Plan::MostNeeds(threads, demand, kMaxReservedPerToken, rows,
                         SaturatingMulAdd(rows, SaturatingMulAdd(cols, sizeof(float))));
}

}  // namespace sluice::cpu
