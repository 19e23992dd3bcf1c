// Cuts a stage into row blocks, and lays out its scratch. sluice_context_reserve asks the same
// code.
//
// A slot is one row of a job: a token in a dense layer, one choice of a token among experts, or one
// head of a token. The scratch is:
//
//   for each worker   WeightBuffers | sums | gate's sums
//   once              a record | bytes for each slot of a block | a copy of x, if the call needs
//   one
#ifndef SLUICE_CPU_LAYERS_PLAN_H_
#define SLUICE_CPU_LAYERS_PLAN_H_

#include <algorithm>
#include <cstddef>

#include "backend/layers.h"
#include "backend/matrix.h"
#include "cpu/contracts/matmul.h"
#include "cpu/queue.h"

namespace sluice::cpu {

// The most rows in one task. With this many, one K block of the tokens and the task's sums stay in
// a 512 KiB L2 cache.
inline constexpr size_t kMaxRegionRows = 264;

// What bounds a row block, and so the scratch. The weights are read from memory once for each.
struct BlockLimits {
  size_t slots;
  size_t shared_bytes;  // exceeded only if the smallest block needs more
};

// An expert or a head sees only a few of a block's slots, so a block must be far larger than a
// dense layer's to repay reading the weights. These hold 512 tokens of DeepSeek-V3's experts at
// fast precision.
inline constexpr BlockLimits kStackLimits{kMaxExpertsPerToken, size_t{96} << 20};

// What a stage asks of the planner.
struct Demand {
  BlockLimits limits{};
  size_t slot_bytes = 0;         // a multiple of kCacheLine
  size_t record_slot_bytes = 0;  // in a record that the leader writes for each block
  size_t slots_per_row = 1;
  size_t tile_rows = 1;  // blocks are a multiple of this many rows
  size_t multiply_adds_per_slot = 0;
  // Whether the output overlaps other rows of x. If so, one row block's results could overwrite a
  // later block's inputs.
  bool crosses_rows = false;
};

// The scratch, as one worker sees it.
struct LayerScratch {
  WeightBuffers* buffers;
  float* sums;  // kBlockN for each of region_rows, or of kMaxWideRows if that is more
  float* gate_sums;
  size_t region_rows;
  size_t threads;
  size_t block_slots;
  std::byte* record;  // a cache line, and then its bytes for each slot
  std::byte* slots;
  std::byte* copy_of_x;
};

class Plan {
 public:
  Plan(size_t threads, const Demand& demand, const Matrix& x);

  // The most that a Plan needs for at most `slots` slots in all, under the demand's limits and with
  // at most its bytes for each. `smallest_block` is the most slots in one tile of rows.
  static Needs MostNeeds(size_t threads, const Demand& demand, size_t smallest_block, size_t slots,
                         size_t x_bytes);

  size_t block_rows() const { return block_rows_; }

  // Submits a stage in which each worker calls body(worker, its LayerScratch, first row, those rows
  // of x) for every row block in turn.
  template <class Body>
  void Submit(Queue& queue, Body body) const {
    const Needs needs = NeedsOf(parallel_, [&](Scratch& scratch) { sizes_.Carve(scratch); });
    queue.Submit(needs, [plan = *this, body](Worker& worker, Scratch scratch) {
      const LayerScratch own = plan.sizes_.Carve(scratch);
      const Matrix x = plan.SafeInput(worker, own);
      for (size_t row = 0; row < x.rows; row += plan.block_rows_) {
        body(worker, own, row, x.Rows(row, std::min(plan.block_rows_, x.rows - row)));
      }
    });
  }

 private:
  struct Sizes {
    Sizes(size_t team_size, const Demand& demand, size_t block_slots, size_t all_slot_bytes);
    LayerScratch Carve(Scratch& scratch) const;

    size_t threads;
    size_t slots;
    size_t region_rows;
    size_t record_bytes;
    size_t slot_bytes;
    size_t copy_bytes = 0;
  };

  // x, or a copy of it if the output would overwrite it too soon.
  Matrix SafeInput(Worker& worker, const LayerScratch& own) const;

  Matrix x_;
  bool parallel_;
  size_t block_rows_;
  Sizes sizes_;
};

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_LAYERS_PLAN_H_
