// The sequences of a call go through these phases together:
//
//   the leader cuts each into tasks -> classify the masks of those with many queries
//     -> partial results for chunks of keys -> merge the chunks
//
// A wave is as many sequences as have room for their partial results.

#include "cpu/attention.h"

#include <algorithm>
#include <new>

#include "cpu/attention_tasks.h"
#include "cpu/flush_subnormals.h"

namespace sluice::cpu {
namespace {

// The tasks of one phase, numbered one sequence after the other.
class Wave {
 public:
  Wave(Worker& worker, const AttentionTasks* sequences, size_t count)
      : worker_(worker), sequences_(sequences), count_(count) {}

  // A phase of count(sequence) calls of run(sequence, i), which returns how many values it read.
  template <class Count, class Run>
  void Phase(const Count& count, const Run& run) {
    const auto all = [&] {
      size_t tasks = 0;
      for (size_t i = 0; i < count_; ++i) tasks += count(sequences_[i]);
      return tasks;
    };
    size_t at = 0, first = 0;  // a sequence, and its first task
    worker_.Phase(all, [&](size_t task) {
      while (task < first) first -= count(sequences_[--at]);
      while (task - first >= count(sequences_[at])) first += count(sequences_[at++]);
      worker_.Note(run(sequences_[at], task - first));
    });
  }

 private:
  Worker& worker_;
  const AttentionTasks* sequences_;
  size_t count_;
};

struct WaveSizes {
  struct Memory {
    AttentionTasks* tasks;
    std::byte* shared;
    std::byte* own;
  };

  Memory Carve(Scratch& scratch) const {
    return {scratch.shared.Take<AttentionTasks>(sequences),
            scratch.shared.Take<std::byte>(sequences, each.shared_bytes),
            scratch.own.Take<std::byte>(each.own_bytes)};
  }

  Needs each;  // the most of any sequence
  size_t sequences = 1;
};

}  // namespace

Needs MostAttentionNeeds(size_t heads, size_t size) {
  const WaveSizes sizes{AttentionTasks::MostNeeds(heads, size)};
  return NeedsOf(true, [&](Scratch& scratch) { sizes.Carve(scratch); });
}

void RunAttention(Queue& queue, const Attention* sequences, size_t count) {
  size_t multiply_adds = 0, passes = 0;
  for (size_t i = 0; i < count; ++i) {
    const Attention& a = sequences[i];
    const size_t per_key = SaturatingMulAdd(a.q.tokens * a.q.heads, a.k.size + a.v.size);
    multiply_adds = SaturatingMulAdd(per_key, a.key_count + 1, multiply_adds);
    passes = std::max(passes, AttentionTasks::PassesOf(a));
  }
  const bool parallel = multiply_adds >= kParallelMultiplyAdds;
  const size_t threads = parallel ? DivCeil(queue.team.size(), count) : 1;  // for each sequence
  WaveSizes sizes;
  for (size_t i = 0; i < count; ++i) {
    sizes.each.Add(AttentionTasks::NeedsFor(queue.target, threads, sequences[i]));
  }
  sizes.sequences = std::clamp<size_t>(kMaxPartialBytes / (sizes.each.shared_bytes + 1), 1, count);
  const size_t wave_threads = parallel ? DivCeil(queue.team.size(), sizes.sequences) : 1;

  const Needs needs = NeedsOf(parallel, [&](Scratch& scratch) { sizes.Carve(scratch); });
  queue.Submit(needs, [=, &target = queue.target, all = queue.Keep(sequences, count)](
                          Worker& worker, Scratch scratch) {
    [[maybe_unused]] const FlushSubnormals flush;
    const WaveSizes::Memory memory = sizes.Carve(scratch);
    worker.Check([&] {
      for (size_t i = 0; i < count; ++i) all[i].CheckKeys();
    });
    for (size_t first = 0; first < count; first += sizes.sequences) {
      const size_t size = std::min(sizes.sequences, count - first);
      worker.Alone([&] {
        for (size_t i = 0; i < size; ++i) {
          new (memory.tasks + i) AttentionTasks(target, wave_threads, all[first + i],
                                                memory.shared + i * sizes.each.shared_bytes);
        }
      });
      Wave wave(worker, memory.tasks, size);
      for (size_t pass = 0; pass < passes; ++pass) {
        wave.Phase([&](const AttentionTasks& s) { return s.Classifications(pass); },
                   [&](const AttentionTasks& s, size_t i) { return s.Classify(pass, i); });
        wave.Phase(
            [&](const AttentionTasks& s) { return s.Products(pass); },
            [&](const AttentionTasks& s, size_t i) { return s.Attend(pass, i, memory.own); });
      }
      wave.Phase([](const AttentionTasks& s) { return s.Merges(); },
                 [](const AttentionTasks& s, size_t i) { return s.Merge(i); });
    }
  });
}

}  // namespace sluice::cpu
