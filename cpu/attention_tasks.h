// Cuts the attention of one sequence into tasks.
//
// Where the keys are cut decides the order of the sums, so that depends only on the arguments. How
// rows and chunks are bundled into tasks changes no bit, and depends on the number of threads.
#ifndef SLUICE_CPU_ATTENTION_TASKS_H_
#define SLUICE_CPU_ATTENTION_TASKS_H_

#include <cstddef>

#include "backend/attention.h"
#include "cpu/stage.h"
#include "cpu/targets.h"

namespace sluice::cpu {

inline constexpr size_t kMaxPartialBytes = size_t{16} << 20;

class AttentionTasks {
 public:
  // These read only shapes. `threads` is the fewest that the tasks will be cut for.
  static Needs NeedsFor(const Target& target, size_t threads, const Attention& a);
  static Needs MostNeeds(size_t heads, size_t size);
  static size_t PassesOf(const Attention& a);

  // This reads the mask and the ranges too. `shared` has the bytes that NeedsFor asks.
  AttentionTasks(const Target& target, size_t threads, const Attention& a, std::byte* shared);
  AttentionTasks(const AttentionTasks&) = delete;
  AttentionTasks& operator=(const AttentionTasks&) = delete;
  ~AttentionTasks() = default;

  // Each phase's count of tasks, and then its task, which returns how many values it read.
  size_t Classifications(size_t pass) const;
  size_t Classify(size_t pass, size_t task) const;
  size_t Products(size_t pass) const;
  size_t Attend(size_t pass, size_t task, std::byte* own) const;
  size_t Merges() const { return merges_; }
  size_t Merge(size_t task) const;

 private:
  void CutFew(size_t threads);
  void CutMany(size_t threads);
  size_t QueryParts() const;
  size_t QueriesIn(size_t pass) const;
  AttentionPlan PlanOf(size_t pass) const;

  Attention a_;
  const AttentionKernels& kernels_;
  const size_t panel_width_;
  const bool few_;
  AttentionPlan plan_;
  size_t chunks_ = 0;
  size_t task_heads_ = 0;   // for few queries
  size_t task_chunks_ = 0;  // likewise
  size_t task_panels_ = 0;  // for many
  size_t classified_per_task_ = 0;
  size_t merged_per_task_ = 0;
  size_t merges_ = 0;
};

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_ATTENTION_TASKS_H_
