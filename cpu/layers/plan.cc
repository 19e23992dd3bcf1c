#include "cpu/layers/plan.h"

#include <algorithm>

namespace sluice::cpu {
namespace {

// One row of a worker's `sums` and `gate_sums`.
constexpr size_t kSumsRowBytes = 2 * kBlockN * sizeof(float);
// A very large team gets fewer rows in a task, to keep all its sums within this size.
constexpr size_t kMaxSumsBytes = size_t{16} << 20;

// As few row blocks as the limits allow, of about equal height.
size_t BlockRows(const Demand& demand, size_t rows) {
  if (rows <= demand.tile_rows) return rows;
  const size_t slots = std::min(
      demand.limits.slots, demand.limits.shared_bytes / std::max<size_t>(demand.slot_bytes, 1));
  const size_t tiles = std::max<size_t>(slots / demand.slots_per_row / demand.tile_rows, 1);
  const size_t blocks = DivCeil(rows, tiles * demand.tile_rows);
  return std::min(rows, RoundUp(DivCeil(rows, blocks), demand.tile_rows));
}

}  // namespace

Plan::Sizes::Sizes(size_t team_size, const Demand& demand, size_t block_slots,
                   size_t all_slot_bytes)
    : threads(team_size),
      slots(block_slots),
      region_rows(std::min({block_slots, kMaxRegionRows, kMaxSumsBytes / kSumsRowBytes / threads})),
      record_bytes(SaturatingMulAdd(block_slots, demand.record_slot_bytes, kCacheLine)),
      slot_bytes(all_slot_bytes) {}

LayerScratch Plan::Sizes::Carve(Scratch& scratch) const {
  // Wide kernels need more than a row of sums for each row of a task.
  const size_t sums_rows = std::max(region_rows, kMaxWideRows);
  LayerScratch carved;
  carved.buffers = scratch.own.Take<WeightBuffers>(1);
  carved.sums = scratch.own.Take<float>(sums_rows, kBlockN);
  carved.gate_sums = scratch.own.Take<float>(sums_rows, kBlockN);
  carved.region_rows = region_rows;
  carved.threads = threads;
  carved.block_slots = slots;
  carved.record = scratch.shared.Take<std::byte>(record_bytes);
  carved.slots = scratch.shared.Take<std::byte>(slot_bytes);
  carved.copy_of_x = scratch.shared.Take<std::byte>(copy_bytes);
  return carved;
}

Plan::Plan(size_t threads, const Demand& demand, const Matrix& x)
    : x_(x),
      parallel_(SaturatingMulAdd(x.rows * demand.slots_per_row, demand.multiply_adds_per_slot) >=
                kParallelMultiplyAdds),
      block_rows_(BlockRows(demand, x.rows)),
      sizes_(parallel_ ? threads : 1, demand, block_rows_ * demand.slots_per_row,
             SaturatingMulAdd(block_rows_ * demand.slots_per_row, demand.slot_bytes)) {
  if (demand.crosses_rows && block_rows_ < x.rows) sizes_.copy_bytes = x.rows * x.RowBytes();
}

Needs Plan::MostNeeds(size_t threads, const Demand& demand, size_t smallest_block, size_t slots,
                      size_t x_bytes) {
  // Narrower layers put more slots in a block, so the limit on bytes does not lower this.
  const size_t block_slots = std::min(slots, demand.limits.slots);
  const size_t one_tile = SaturatingMulAdd(smallest_block, demand.slot_bytes);
  Sizes sizes(threads, demand, block_slots,
              std::min(SaturatingMulAdd(block_slots, demand.slot_bytes),
                       std::max(demand.limits.shared_bytes, one_tile)));
  sizes.copy_bytes = x_bytes;
  return NeedsOf(true, [&](Scratch& scratch) { sizes.Carve(scratch); });
}

Matrix Plan::SafeInput(Worker& worker, const LayerScratch& own) const {
  if (sizes_.copy_bytes == 0) return x_;
  const Matrix copy{own.copy_of_x, x_.rows, x_.cols, x_.RowBytes(), x_.dtype};
  InSlices(worker, x_.rows, x_.cols,
           [&](size_t row) { CopyRows(x_.Rows(row, 1), copy.Rows(row, 1)); });
  return copy;
}

}  // namespace sluice::cpu
