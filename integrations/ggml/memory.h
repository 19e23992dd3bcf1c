// The memory policy: how much may be packed, and how a model file's pages are given back.
//
// Packing copies a weight. To keep one copy resident, the file's pages are then released; the file
// still backs them, should ggml read them again. Off Linux, nothing is packed.
#ifndef SLUICE_INTEGRATIONS_GGML_MEMORY_H_
#define SLUICE_INTEGRATIONS_GGML_MEMORY_H_

#include <cstddef>

namespace sluice::ggml {

// One buffer's share of the process's budget for packed weights, returned on destruction.
//
// The system can evict a file's pages, but not packed weights. So that a model larger than memory
// still runs, the budget is half of physical memory, or of the cgroup's limit if that is less.
class PackingBudget {
 public:
  PackingBudget() = default;
  PackingBudget(const PackingBudget&) = delete;
  PackingBudget& operator=(const PackingBudget&) = delete;
  ~PackingBudget() { Return(taken_); }

  // Takes `bytes` if that many are left.
  bool TryTake(size_t bytes);
  void Return(size_t bytes);

 private:
  size_t taken_ = 0;
};

// One buffer's part of the mapped weights of this process, counted until destruction.
class MappedWeights {
 public:
  MappedWeights(void* data, size_t bytes);
  MappedWeights(const MappedWeights&) = delete;
  MappedWeights& operator=(const MappedWeights&) = delete;
  ~MappedWeights();

  // Why this buffer's experts must stay in the file, or null. A token reads few of them, so stock
  // llama.cpp can run with most on disk. Packing would read them all, and take the memory in which
  // the system keeps the popular ones.
  const char* WhyNotPackExperts() const;

 private:
  size_t bytes_;
  bool was_read_;
};

// Whether these bytes lie in one read-only mapping of a file, so that releasing them loses nothing.
bool IsMappedFile(const void* data, size_t bytes);

// Drops these pages from the resident set. Fails if they are locked.
bool ReleasePages(void* data, size_t bytes);

// Keeps released pages from returning when ggml reads a tensor next to them.
void PreventFaultAround(void* data, size_t bytes);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_MEMORY_H_
