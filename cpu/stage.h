// Every operation on the CPU is a stage: some phases, and the scratch that they need. A call runs
// a list of one stage, and a recording a list of many, in one parallel region.
#ifndef SLUICE_CPU_STAGE_H_
#define SLUICE_CPU_STAGE_H_

#include <cstddef>
#include <utility>

#include "backend/buffer.h"
#include "cpu/contracts/carver.h"
#include "cpu/threads/team.h"
#include "cpu/threads/worker.h"

namespace sluice::cpu {

// The stages of a list all start at the same places in it.
struct Scratch {
  Carver shared;  // written only in tasks, or by the leader
  Carver own;     // this worker's
};

// What a list of stages needs.
struct Needs {
  void Add(const Needs& other);
  size_t Bytes(size_t workers) const { return SaturatingMulAdd(workers, own_bytes, shared_bytes); }

  size_t shared_bytes = 0;
  size_t own_bytes = 0;
  bool parallel = false;  // whether there is enough work to repay waking the other threads
};

// What carve(scratch) takes.
template <class Carve>
Needs NeedsOf(bool parallel, const Carve& carve) {
  Scratch measure;
  carve(measure);
  return {measure.shared.bytes(), measure.own.bytes(), parallel};
}

// It is made outside the region, from shapes alone, and never changes. It reads the values of its
// arguments only in its phases, since an earlier stage may write them.
class Stage {
 public:
  Stage() = default;
  Stage(const Stage&) = default;
  Stage& operator=(const Stage&) = delete;
  virtual ~Stage() = default;

  virtual void Run(Worker& worker, Scratch scratch) const = 0;
};

// A stage that calls body(worker, scratch).
template <class Body>
class StageOf final : public Stage {
 public:
  explicit StageOf(Body body) : body_(std::move(body)) {}
  void Run(Worker& worker, Scratch scratch) const override { body_(worker, scratch); }

 private:
  Body body_;
};

// Grows `scratch` as needed, and then runs the stages in order. Throws the Failure of a stage's own
// checks. Returns how many times the workers met.
size_t RunStages(const Team& team, Buffer& scratch, const Needs& needs, const Stage* const* stages,
                 size_t count);

// A list of one stage that has one phase, and no scratch.
template <class Task>
void RunTasks(const Team& team, bool parallel, size_t count, const Task& task) {
  const StageOf stage([&](Worker& worker, Scratch /*none*/) { worker.Phase(count, task); });
  const Stage* const list = &stage;
  Buffer none;
  RunStages(team, none, {0, 0, parallel}, &list, 1);
}

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_STAGE_H_
