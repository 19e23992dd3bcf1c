// Lets tools/schedule see whose range each task is in, and how much it reads.
#ifndef SLUICE_CPU_THREADS_TALLY_H_
#define SLUICE_CPU_THREADS_TALLY_H_

#include <cstddef>
#include <cstdint>

namespace sluice::cpu {

class Tally {
 public:
  static constexpr size_t kLeader = SIZE_MAX;  // for what runs alone, after that meeting

  Tally() = default;
  Tally(const Tally&) = delete;
  Tally& operator=(const Tally&) = delete;
  virtual ~Tally() = default;

  // Meetings count from 1 in each region. `start` is null unless the values are weights.
  virtual void Add(size_t meeting, size_t owner, size_t values, const void* start) = 0;
};

// Null but in that tool and its tests.
inline Tally* active_tally = nullptr;

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_THREADS_TALLY_H_
