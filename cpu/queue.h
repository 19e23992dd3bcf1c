// Where a context's operations put their stages. Each is run at once, or added to the recording
// that is being made. So a stage's body must capture by value.
#ifndef SLUICE_CPU_QUEUE_H_
#define SLUICE_CPU_QUEUE_H_

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>

#include "cpu/recording.h"
#include "cpu/stage.h"
#include "cpu/targets.h"

namespace sluice::cpu {

// A task of a small step reads at least this many values, which takes a few microseconds.
inline constexpr size_t kTaskValues = size_t{1} << 13;
// Waking a team costs as much as one thread takes for this many.
inline constexpr size_t kParallelValues = 4 * kTaskValues;
inline constexpr size_t kParallelMultiplyAdds = size_t{1} << 17;

// A phase that calls step(i) for each i < count, where each reads about `values`. Like the count of
// a phase, those are numbers that every worker may know.
template <class Step>
void InSlices(Worker& worker, size_t count, size_t values, const Step& step) {
  const size_t slice = DivCeil(kTaskValues, std::max<size_t>(values, 1));
  worker.Phase(DivCeil(count, slice), [&](size_t task) {
    const size_t end = std::min(count, (task + 1) * slice);
    worker.Note((end - task * slice) * values);
    for (size_t i = task * slice; i < end; ++i) step(i);
  });
}

class Queue {
 public:
  Queue(const Target& kernels, const sluice_context_options& options)
      : target(kernels), team(options) {}

  // The stage is body(worker, scratch).
  template <class Body>
  void Submit(const Needs& needs, Body body) {
    StageOf<Body> stage(std::move(body));
    const Stage* kept = &Keep(stage);
    if (recording == nullptr) return static_cast<void>(RunStages(team, scratch, needs, &kept, 1));
    recording->stages.push_back(kept);
    recording->needs.Add(needs);
  }

  // A stage that calls check() alone, and then step(i) as InSlices does.
  template <class Checks, class Step>
  void ForEach(size_t count, size_t values, Checks check, Step step) {
    Submit({0, 0, SaturatingMulAdd(count, values) >= kParallelValues},
           [=](Worker& worker, Scratch /*none*/) {
             worker.Check(check);
             InSlices(worker, count, values, step);
           });
  }
  template <class Step>
  void ForEach(size_t count, size_t values, Step step) {
    ForEach(
        count, values, [] {}, step);
  }

  // `object`, or while recording, a copy of it that lives as long as the recording.
  template <class T>
  const T& Keep(const T& object) {
    if (recording == nullptr) return object;
    const auto copy = std::make_shared<const T>(object);
    recording->kept.push_back(copy);
    return *copy;
  }

  // The same for an array.
  template <class T>
  const T* Keep(const T* array, size_t count) {
    return recording == nullptr ? array : Keep(std::vector<T>(array, array + count)).data();
  }

  const Target& target;
  const Team team;
  Buffer scratch;
  std::unique_ptr<Recording> recording;  // null unless one is being made
};

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_QUEUE_H_
