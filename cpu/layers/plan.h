// Cuts a call into row blocks, and lays out its scratch. sluice_context_reserve asks the same code.
//
// A slot is one row of a job: a token in a dense layer, one choice of a token among experts, or one
// head of a token. The scratch is:
//
//   for each worker   WeightBuffers | sums | gate's sums | private bytes for each slot of a block
//   once              shared bytes for each slot of a block | a copy of x, if the call needs one
#ifndef SLUICE_CPU_LAYERS_PLAN_H_
#define SLUICE_CPU_LAYERS_PLAN_H_

#include <algorithm>
#include <cstddef>

#include "backend/buffer.h"
#include "backend/layers.h"
#include "backend/matrix.h"
#include "cpu/contracts/matmul.h"
#include "cpu/threads/team.h"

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

// What a call needs for each slot of a row block.
struct SlotNeeds {
  size_t shared_bytes;  // a multiple of kCacheLine
  size_t private_bytes;
};

// What a call asks of the planner.
struct Demand {
  BlockLimits limits;
  SlotNeeds slot;
  size_t slots_per_row;
  size_t tile_rows;  // blocks are a multiple of this many rows
  size_t multiply_adds_per_slot;
  // Whether the output overlaps other rows of x. If so, one row block's results could overwrite a
  // later block's inputs.
  bool crosses_rows;
};

// One thread's part of the scratch.
struct WorkerScratch {
  WeightBuffers* buffers;
  float* sums;  // kBlockN for each of region_rows, or of kMaxWideRows if that is more
  float* gate_sums;
  size_t region_rows;
  std::byte* private_bytes;
};

class Plan {
 public:
  // Grows `scratch` as needed, and copies x into it if the output would overwrite it too soon.
  Plan(const Team& team, const Demand& demand, const Matrix& x, Buffer& scratch);

  // The most scratch that a Plan takes under these limits, for at most `slots` slots in all, each
  // of which needs at most `slot`. `smallest_block` is the most slots in one tile of rows.
  static size_t MaxBytes(const Team& team, const BlockLimits& limits, const SlotNeeds& slot,
                         size_t smallest_block, size_t slots, size_t x_bytes);

  size_t threads() const { return team_.size(); }
  size_t block_rows() const { return block_rows_; }
  std::byte* shared() const { return shared_; }

  // The call's parallel region. Each worker calls body(worker, its scratch, first row, those rows
  // of x) for every row block in turn.
  template <class Body>
  void Run(const Body& body) const {
    team_.Run([&](Worker& worker) {
      const WorkerScratch own = ScratchOf(worker);
      for (size_t row = 0; row < x_.rows; row += block_rows_) {
        body(worker, own, row, x_.Rows(row, std::min(block_rows_, x_.rows - row)));
      }
    });
  }

 private:
  WorkerScratch ScratchOf(const Worker& worker) const;

  Team team_;
  Matrix x_;
  size_t block_rows_;
  size_t region_rows_;
  size_t worker_bytes_;
  std::byte* workers_;
  std::byte* shared_;
};

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_LAYERS_PLAN_H_
