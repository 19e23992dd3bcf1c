// Groups the slots of a row block by expert. The slots that chose one expert are its batch:
//
//   token     0       1       2
//   experts   7  3    3  -1   7  3       batch 0: expert 7, tokens 0 and 2,    rows 0 and 1
//   batch     0  1    1   -   0  1       batch 1: expert 3, tokens 0, 1 and 2, rows 2 to 4
//
// It takes one pass over the slots, whatever the number of experts. The leader makes it, in the
// shared scratch.
#ifndef SLUICE_CPU_LAYERS_EXPERT_BATCHES_H_
#define SLUICE_CPU_LAYERS_EXPERT_BATCHES_H_

#include <cstddef>
#include <cstdint>

#include "backend/layers.h"

namespace sluice::cpu {

class ExpertBatches {
 public:
  struct Batch {
    uint32_t expert;
    uint32_t first_row;  // among the rows of all the batches
    uint32_t rows;
  };

  // Where a slot went.
  struct Place {
    static constexpr uint32_t kSkipped = UINT32_MAX;

    bool skipped() const { return batch == kSkipped; }

    uint32_t batch;
    uint32_t row;  // within the batch
  };

  // A batch, a place, and up to four entries of a hash table.
  static constexpr size_t kBytesPerSlot = sizeof(Batch) + sizeof(Place) + 4 * sizeof(uint32_t);

  // `memory` has kBytesPerSlot for each slot of `routing`, whose experts are below `count`.
  ExpertBatches(const Routing& routing, size_t count, std::byte* memory);

  const uint32_t& size() const { return size_; }
  const Batch& operator[](size_t index) const { return batches_[index]; }
  const Place& PlaceOf(size_t slot) const { return places_[slot]; }

 private:
  Place* places_;
  Batch* batches_;
  uint32_t size_ = 0;
};

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_LAYERS_EXPERT_BATCHES_H_
