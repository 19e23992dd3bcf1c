// What a node is recorded with: a context that is recording, and a place for the backend's own code
// and memory.
#ifndef SLUICE_INTEGRATIONS_GGML_RUN_RECORDER_H_
#define SLUICE_INTEGRATIONS_GGML_RUN_RECORDER_H_

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "integrations/ggml/host/ggml.h"
#include "integrations/ggml/report.h"
#include "sluice/sluice.hpp"

namespace sluice::ggml {

// Memory that a node needs only while it runs, which all programs of a backend share.
class Transients {
 public:
  enum Use : uint8_t { kIndices, kWeights, kRows, kUses };

  // Growing leaves the old memory to the programs that hold it.
  std::shared_ptr<std::byte[]> Get(Use use, size_t bytes) {
    if (sizes_[use] < bytes) {
      memory_[use].reset(new std::byte[bytes]);
      sizes_[use] = bytes;
    }
    return memory_[use];
  }

 private:
  std::array<std::shared_ptr<std::byte[]>, kUses> memory_;
  std::array<size_t, kUses> sizes_{};
};

// What a recording refers to, besides ggml's tensors.
struct Belongings {
  std::vector<std::shared_ptr<const void>> kept;
  std::atomic<bool> bad_index{false};  // set by a task, which has then skipped that row
};

class Recorder {
 public:
  Recorder(Context& recording, Transients& transients, Belongings& belongings)
      : context(recording), transients_(transients), belongings_(belongings) {}

  // Records step(i) for each i < count, where each reads about `values`. It must capture by value,
  // and no Tensor: ggml may build the next graph in the same memory.
  template <class Step>
  void ForEach(int64_t count, int64_t values, Step step) {
    constexpr int64_t kLeastValues = 32;  // a step costs that much to start
    const int64_t slice =
        std::max({kTaskValues / std::max(values, kLeastValues), int64_t{1}, count / INT32_MAX + 1});
    const auto run = [=](int64_t task) {
      for (int64_t i = task * slice; i < std::min(count, (task + 1) * slice); ++i) step(i);
    };
    using Run = decltype(run);
    const auto kept = std::make_shared<Run>(run);
    belongings_.kept.push_back(kept);
    const sluice_task call = [](void* erased, int32_t task) { (*static_cast<Run*>(erased))(task); };
    context.RunTasks(static_cast<int32_t>((count + slice - 1) / slice), call,
                     const_cast<void*>(static_cast<const void*>(kept.get())));
  }

  template <class T>
  T* Transient(Transients::Use use, int64_t count) {
    const std::shared_ptr<std::byte[]> memory = transients_.Get(use, count * sizeof(T));
    belongings_.kept.emplace_back(memory, memory.get());
    return reinterpret_cast<T*>(memory.get());
  }

  // Memory that is this recording's alone.
  template <class T>
  T* Keep(std::vector<T> values) {
    const auto kept = std::make_shared<std::vector<T>>(std::move(values));
    belongings_.kept.push_back(kept);
    return kept->data();
  }

  std::atomic<bool>* bad_index() const { return &belongings_.bad_index; }

  static constexpr int64_t kTaskValues = 1 << 13;

  Context& context;
  Counts counts;
  // RoPE's tables so far, by all that they depend on; and the tensors written in place.
  std::map<std::vector<intptr_t>, float*> angles;
  std::set<const Tensor*> overwritten;
  // Later nodes that are fused with an earlier one, and what is left to record when each is due.
  std::map<const Tensor*, std::function<void()>> instead;

 private:
  Transients& transients_;
  Belongings& belongings_;
};

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_RUN_RECORDER_H_
