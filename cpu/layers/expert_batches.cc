#include "cpu/layers/expert_batches.h"

#include <algorithm>

namespace sluice::cpu {

ExpertBatches::ExpertBatches(const Routing& routing, size_t count, std::byte* memory)
    : places_(reinterpret_cast<Place*>(memory)),
      batches_(reinterpret_cast<Batch*>(places_ + routing.slots())) {
  // From expert to batch: open addressing, in a table that is at most half full.
  constexpr uint32_t kEmpty = UINT32_MAX;
  constexpr uint32_t kGoldenRatio = 0x9E3779B9;  // spreads any run of indices evenly
  const size_t most_batches = std::min(routing.slots(), count);
  int bits = 1;
  while (size_t{1} << bits < 2 * most_batches) ++bits;
  const uint32_t entries = uint32_t{1} << bits;
  auto* table = reinterpret_cast<uint32_t*>(batches_ + most_batches);
  std::fill_n(table, entries, kEmpty);

  for (size_t slot = 0; slot < routing.slots(); ++slot) {
    if (routing.Skips(slot)) {
      places_[slot] = {Place::kSkipped, 0};
      continue;
    }
    const auto expert = static_cast<uint32_t>(routing.experts[slot]);
    uint32_t at = expert * kGoldenRatio >> (32 - bits);
    while (table[at] != kEmpty && batches_[table[at]].expert != expert)
      at = (at + 1) & (entries - 1);
    if (table[at] == kEmpty) {
      table[at] = size_;
      batches_[size_++] = {expert, 0, 0};
    }
    places_[slot] = {table[at], batches_[table[at]].rows++};
  }

  for (size_t i = 1; i < size_; ++i) {
    batches_[i].first_row = batches_[i - 1].first_row + batches_[i - 1].rows;
  }
}

}  // namespace sluice::cpu
