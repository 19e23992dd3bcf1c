#include "cpu/threads/worker.h"

#include <algorithm>

#include "backend/matrix.h"
#include "cpu/prefetch.h"
#include "cpu/threads/spin.h"

namespace sluice::cpu {

// One worker's part in one meeting.
class Worker::Meeting {
 public:
  Meeting(Worker& worker, size_t count, Task task)
      : worker_(worker),
        region_(worker.region_),
        count_(count),
        bundle_(DivCeil(count, kMostClaims * region_.workers)),
        claims_(DivCeil(count, bundle_)),
        task_(task) {}

  // Returns whether this worker finished the last task.
  bool Attend() {
    const size_t own = worker_.index_;
    const size_t done = Drain(own);
    if (Report(done)) return true;
    // With no task of its own, it gives the others time to start theirs.
    for (int spins = 0; done == 0 && spins < kSpinsBeforeStealing && !IsOver(); ++spins) {
      hwy::Pause();
    }
    // Nearest first: neighbours in number are likeliest to share a cache.
    for (size_t distance = 1; distance < 2 * region_.workers && !IsOver(); ++distance) {
      const size_t victim = own ^ distance;
      if (victim < region_.workers && Report(Drain(victim))) return true;
    }
    return false;
  }

 private:
  static constexpr size_t kMostClaims = 0xFFFF;  // from one end of a range
  static constexpr int kSpinsBeforeStealing = 64;

  bool IsOver() const {
    return region_.meeting.load(std::memory_order_relaxed) >> 32 != worker_.phase_;
  }

  // Runs what it can claim of that worker's range. Returns how many claims that was.
  size_t Drain(size_t owner) {
    const size_t begin = worker_.RangeStart(owner, claims_);
    const size_t end = worker_.RangeStart(owner + 1, claims_);
    const bool steals = owner != worker_.index_;
    std::atomic<uint64_t>& range = region_.ranges[owner].word;
    const uint64_t untouched = uint64_t{worker_.phase_} << 32;
    size_t done = 0;
    for (uint64_t seen = begin < end ? range.load(std::memory_order_relaxed) : 0; begin < end;) {
      const uint64_t word = std::max(seen, untouched);  // it may be left from an earlier phase
      const size_t front = word & kMostClaims, back = word >> 16 & kMostClaims;
      if (word >> 32 != worker_.phase_ || front + back == end - begin) break;
      // An atomic update drains the core's pipeline, so an owner with many left takes several.
      const size_t count = steals ? 1 : 1 + (end - begin - front - back) / 8;
      const uint64_t claimed = word + (steals ? 1 << 16 : count);
      if (!range.compare_exchange_weak(seen, claimed, std::memory_order_relaxed)) continue;
      seen = claimed;
      worker_.owner_ = owner;
      worker_.own_end_ = steals ? 0 : std::min((end - back) * bundle_, count_);
      Run(steals ? end - 1 - back : begin + front, count);
      done += count;
    }
    worker_.owner_ = Tally::kLeader;
    return done;
  }

  void Run(size_t claim, size_t claims) {
    const size_t end = std::min((claim + claims) * bundle_, count_);
    for (worker_.task_ = claim * bundle_; worker_.task_ < end; ++worker_.task_) {
      task_.run(task_.erased, worker_.task_);
    }
  }

  // Returns whether those were the last.
  bool Report(size_t done) {
    return done != 0 &&
           region_.finished.fetch_add(done, std::memory_order_acq_rel) + done == claims_;
  }

  Worker& worker_;
  Region& region_;
  const size_t count_;
  const size_t bundle_;  // tasks in one claim: 1, but for a phase of millions
  const size_t claims_;
  const Task task_;
};

// Returns the count of tasks, or 0 if the phase is done.
size_t Worker::AwaitMeeting(Upcoming upcoming) const {
  // Memory would otherwise idle while the leader works alone. This much stays in any L2.
  constexpr size_t kMostBytes = size_t{192} << 10, kLine = 64, kLinesPerSpin = 8;
  const size_t bytes = std::min(upcoming.bytes, kMostBytes);
  uint64_t meeting = 0;
  const auto is_called = [&] {
    meeting = region_.meeting.load(std::memory_order_acquire);
    return meeting >> 32 >= phase_;
  };
  for (size_t at = 0; at < bytes && !is_called();) {
    for (size_t i = 0; i < kLinesPerSpin && at < bytes; ++i, at += kLine) {
      PrefetchToL2(Address(upcoming.data) + at);
    }
  }
  SpinUntil(is_called);
  return meeting >> 32 == phase_ ? meeting & UINT32_MAX : 0;
}

void Worker::RunPhase(size_t count, Task task, Upcoming upcoming) {
  if (!leads_) {
    count = AwaitMeeting(upcoming);
    if (count == 0) return;
  } else if (region_.failure) {
    return;
  } else if (count <= 1 || region_.workers == 1) {
    own_end_ = count;
    for (task_ = 0; task_ < count; ++task_) task.run(task.erased, task_);
    return;
  } else {
    ++region_.meetings;
    region_.finished.store(0, std::memory_order_relaxed);
    region_.meeting.store(uint64_t{phase_} << 32 | count, std::memory_order_release);
  }
  leads_ = Meeting(*this, count, task).Attend();
}

}  // namespace sluice::cpu
