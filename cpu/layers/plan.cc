#include "cpu/layers/plan.h"

#include <algorithm>

namespace sluice::cpu {
namespace {

// A smaller call does not repay waking the other threads.
constexpr size_t kParallelMultiplyAdds = size_t{1} << 17;

// One row of a worker's `sums` and `gate_sums`.
constexpr size_t kSumsRowBytes = 2 * kBlockN * sizeof(float);
// A very large team gets fewer rows in a task, to keep all its sums within this size.
constexpr size_t kMaxSumsBytes = size_t{16} << 20;

// As few row blocks as the limits allow, of about equal height.
size_t BlockRows(const Demand& demand, size_t rows) {
  if (rows <= demand.tile_rows) return rows;
  const size_t slots =
      std::min(demand.limits.slots,
               demand.limits.shared_bytes / std::max<size_t>(demand.slot.shared_bytes, 1));
  const size_t tiles = std::max<size_t>(slots / demand.slots_per_row / demand.tile_rows, 1);
  const size_t blocks = DivCeil(rows, tiles * demand.tile_rows);
  return std::min(rows, RoundUp(DivCeil(rows, blocks), demand.tile_rows));
}

size_t RegionRows(size_t threads, size_t block_slots) {
  return std::min({block_slots, kMaxRegionRows, kMaxSumsBytes / kSumsRowBytes / threads});
}

// Wide kernels need more than a row of sums for each row of a task.
size_t SumsRows(size_t region_rows) { return std::max(region_rows, kMaxWideRows); }

size_t WorkerBytes(size_t threads, size_t block_slots, const SlotNeeds& slot) {
  return sizeof(WeightBuffers) + SumsRows(RegionRows(threads, block_slots)) * kSumsRowBytes +
         RoundUp(block_slots * slot.private_bytes, kCacheLine);
}

size_t TotalBytes(size_t threads, size_t worker_bytes, size_t shared_bytes, size_t copy_bytes) {
  return SaturatingMulAdd(threads, worker_bytes, SaturatingMulAdd(1, shared_bytes, copy_bytes));
}

}  // namespace

Plan::Plan(const Team& team, const Demand& demand, const Matrix& x, Buffer& scratch)
    : team_(team.If(SaturatingMulAdd(x.rows * demand.slots_per_row,
                                     demand.multiply_adds_per_slot) >= kParallelMultiplyAdds)),
      x_(x),
      block_rows_(BlockRows(demand, x.rows)) {
  const size_t block_slots = block_rows_ * demand.slots_per_row;
  region_rows_ = RegionRows(threads(), block_slots);
  worker_bytes_ = WorkerBytes(threads(), block_slots, demand.slot);
  const size_t shared_bytes = SaturatingMulAdd(block_slots, demand.slot.shared_bytes);
  const bool copy_x = demand.crosses_rows && block_rows_ < x.rows;
  scratch.Reserve(
      TotalBytes(threads(), worker_bytes_, shared_bytes, copy_x ? x.rows * x.RowBytes() : 0),
      "scratch");

  workers_ = scratch.data();
  shared_ = workers_ + threads() * worker_bytes_;
  if (copy_x) {
    x_ = {shared_ + shared_bytes, x.rows, x.cols, x.RowBytes(), x.dtype};
    CopyRows(x, x_);
  }
}

size_t Plan::MaxBytes(const Team& team, const BlockLimits& limits, const SlotNeeds& slot,
                      size_t smallest_block, size_t slots, size_t x_bytes) {
  // Narrower layers put more slots in a block, so the limit on bytes does not lower this.
  const size_t block_slots = std::min(slots, limits.slots);
  const size_t shared_bytes =
      std::min(SaturatingMulAdd(block_slots, slot.shared_bytes),
               std::max(limits.shared_bytes, SaturatingMulAdd(smallest_block, slot.shared_bytes)));
  return TotalBytes(team.size(), WorkerBytes(team.size(), block_slots, slot), shared_bytes,
                    x_bytes);
}

WorkerScratch Plan::ScratchOf(const Worker& worker) const {
  auto* buffers = reinterpret_cast<WeightBuffers*>(workers_ + worker.index() * worker_bytes_);
  auto* sums = reinterpret_cast<float*>(buffers + 1);
  const size_t floats = SumsRows(region_rows_) * kBlockN;
  return {buffers, sums, sums + floats, region_rows_,
          reinterpret_cast<std::byte*>(sums + 2 * floats)};
}

}  // namespace sluice::cpu
