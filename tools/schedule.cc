// sluice_schedule 8b|30b THREADS [POSITION]
// Prints how a generated token's work is shared among any number of threads. It times nothing: one
// thread runs every task, and credits it to the worker whose range it is in. Work is counted in
// values read, of weights and of activations alike.

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "cpu/threads/tally.h"
#include "tests/support/transformer.h"

namespace sluice {
namespace {

// Qwen3-8B and Qwen3-30B-A3B.
const std::map<std::string, test::TransformerShape>& Shapes() {
  static const std::map<std::string, test::TransformerShape> shapes = {
      {"8b", {36, 4096, 32, 8, 128, 12288, 0, 0, 151936}},
      {"30b", {48, 2048, 32, 4, 128, 768, 128, 8, 151936}}};
  return shapes;
}

class Schedule final : public cpu::Tally {
 public:
  struct Phase {
    size_t Busiest() const { return *std::max_element(work.begin(), work.end()); }
    size_t Total() const { return std::accumulate(work.begin(), work.end(), size_t{0}); }

    std::vector<size_t> work;  // of each worker
    size_t tasks = 0;
    size_t alone_after = 0;  // the leader's, before the next phase
    std::map<const void*, size_t> owner_of_rows;
  };

  explicit Schedule(size_t threads) : threads_(threads) {}

  void Add(size_t meeting, size_t owner, size_t values, const void* start) override {
    while (phases.size() <= meeting) phases.emplace_back().work.resize(threads_);
    Phase& phase = phases[meeting];
    (owner == kLeader ? phase.alone_after : phase.work[owner]) += values;
    phase.tasks += owner != kLeader;
    if (start != nullptr) phase.owner_of_rows[start] = owner;
  }

  std::vector<Phase> phases;  // the first is what comes before any meeting

 private:
  size_t threads_;
};

// Whether each worker had the same rows of every phase whose weights were the same.
bool SameRows(const Schedule& a, const Schedule& b) {
  if (a.phases.size() != b.phases.size()) return false;
  const auto same_start = [](const auto& x, const auto& y) { return x.first == y.first; };
  return std::equal(
      a.phases.begin(), a.phases.end(), b.phases.begin(), [&](const auto& p, const auto& q) {
        const auto &x = p.owner_of_rows, &y = q.owner_of_rows;
        const bool other_experts = !std::equal(x.begin(), x.end(), y.begin(), y.end(), same_start);
        return other_experts ? p.work == q.work : x == y;
      });
}

void Print(const Schedule& schedule, const test::TransformerShape& shape, size_t threads) {
  const size_t count = schedule.phases.size(), per_layer = (count - 1) / shape.layers;
  std::printf("%6s %6s %10s %12s %11s\n", "phase", "tasks", "busiest", "even share", "then alone");
  size_t path = 0, total = 0;
  for (size_t i = 0; i < count; ++i) {
    const Schedule::Phase& phase = schedule.phases[i];
    path += phase.Busiest() + phase.alone_after;
    total += phase.Total() + phase.alone_after;
    if (i == per_layer + 1 && count > 2 * per_layer)
      std::printf("   ... and so on for each layer\n");
    if (i > per_layer && i <= per_layer * shape.layers) continue;
    std::printf("%6zu %6zu %10zu %12zu %11zu\n", i, phase.tasks, phase.Busiest(),
                phase.Total() / threads, phase.alone_after);
  }
  std::printf("%zu phases in one region. The busiest workers add up to %.3f times an even share.\n",
              count - 1, static_cast<double>(path * threads) / static_cast<double>(total));
}

int Run(const test::TransformerShape& shape, int32_t threads, int32_t position) {
  auto options = Defaults<sluice_context_options>();
  options.backend = "cpu";
  options.threads = threads;
  options.parallel_for = [](void*, int32_t, sluice_task task, void* data) { task(data, 0); };
  Context context(options);
  test::Transformer model(context, shape, position + 1);
  const Recording token = context.Record([&] { model.Token(context); });
  Schedule first(threads), second(threads);
  for (Schedule* schedule : {&first, &second}) {
    model.SetInput(schedule == &first ? 1 : 2, position);
    cpu::active_tally = schedule;
    context.Replay(token);
    cpu::active_tally = nullptr;
  }
  Print(first, shape, threads);
  const bool same = SameRows(first, second);
  std::printf("For the next token, each worker gets %s rows.\n", same ? "the same" : "other");
  return same ? 0 : 1;
}

}  // namespace
}  // namespace sluice

int main(int argc, char** argv) {
  constexpr int kMostThreads = 1024, kMostTokens = 1 << 20;
  const auto number = [&](int index, long absent) {
    char* end = nullptr;
    const long value = index < argc ? std::strtol(argv[index], &end, 10) : absent;
    return end != nullptr && (*end != '\0' || end == argv[index]) ? -1 : value;
  };
  const long threads = number(2, -1), position = number(3, 1023);
  if (argc > 4 || threads < 1 || threads > kMostThreads || position < 0 ||
      position >= kMostTokens || sluice::Shapes().count(argv[1]) == 0) {
    std::fprintf(stderr,
                 "usage: tools/schedule 8b|30b THREADS [POSITION]\n"
                 "THREADS is 1 to %d. POSITION is under %d, and by default 1023.\n",
                 kMostThreads, kMostTokens);
    return 2;
  }
  try {
    return sluice::Run(sluice::Shapes().at(argv[1]), static_cast<int32_t>(threads),
                       static_cast<int32_t>(position));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
