// Checks a call's rows of states as it runs, and makes it safe to update them in place.
#ifndef SLUICE_CPU_RECURRENT_STATE_POOL_H_
#define SLUICE_CPU_RECURRENT_STATE_POOL_H_

#include <cstddef>
#include <cstdint>

#include "cpu/contracts/recurrence.h"
#include "cpu/threads/worker.h"

namespace sluice::cpu {

class StatePool {
 public:
  StatePool(const States& states, Carver& shared);

  // Fails the region if a row is out of range, or is written twice. Then, in a phase, sets aside
  // each source that another sequence will overwrite.
  void Prepare(Worker& worker) const;

  // In a later task, for a sequence that has tokens.
  SequenceStates Of(size_t sequence) const;

 private:
  struct Write {
    int64_t row;
    size_t sequence;
  };

  void CheckStarts() const;
  size_t ListWrites() const;
  // Returns how many sources must be set aside.
  size_t Plan() const;

  const States& states_;
  const bool may_collide_;
  Write* writes_;
  size_t* saved_;       // the sequences whose sources are set aside
  const float** read_;  // where each sequence finds its source
  float* copies_;       // untouched, unless sequences collide
};

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_RECURRENT_STATE_POOL_H_
