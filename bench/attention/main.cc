// sluice_bench_attention [REGEX [ROUNDS]]: attention beside ggml, PyTorch and the machine's limits.
//
// Each round runs everything in turn, and each figure is the best of all rounds.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <list>
#include <regex>
#include <stdexcept>
#include <vector>

#include "bench/attention/problem.h"
#include "bench/bench.h"
#include "bench/limits.h"
#include "bench/timer.h"

namespace sluice::bench {
namespace {

constexpr int64_t kKeys = 8192;
constexpr int64_t kMany = 512;

struct Entry {
  explicit Entry(const Case& shape) : problem(shape) {
    fast.runs = {OnSluice(problem, SLUICE_PRECISION_FAST)};
    if (shape.dtype != SLUICE_F16) full.runs = {OnSluice(problem, SLUICE_PRECISION_FULL)};
    if (HasPeers()) ggml.runs = {OnGgml(problem, false), OnGgml(problem, true)};
  }

  // They would take minutes over the long contexts.
  bool HasPeers() const { return problem.keys == kKeys; }
  double Operations() const { return 4.0 * problem.queries * problem.keys * kHeads * problem.size; }
  double Bytes() const { return 2.0 * problem.CacheBytes(); }

  Problem problem;
  Timer fast;
  Timer full;  // only where it differs
  Timer ggml;
  PyTorchTime pytorch;
};

std::vector<Case> AllCases() {
  std::vector<Case> cases;
  for (const int64_t queries : {kMany, int64_t{1}}) {
    for (const int64_t size : {128, 64, 256}) cases.push_back({SLUICE_F16, size, queries, kKeys});
    for (const sluice_dtype dtype : {SLUICE_Q8_0, SLUICE_Q5_1, SLUICE_Q4_0})
      cases.push_back({dtype, 128, queries, kKeys});
    cases.push_back({SLUICE_F16, 128, queries, 10 * kKeys});
    for (const int64_t keys : {kKeys, 10 * kKeys})
      cases.push_back({SLUICE_F16, 128, queries, keys, true});
  }
  for (const int64_t queries : {4, 16}) cases.push_back({SLUICE_F16, 128, queries, kKeys});
  return cases;
}

class Benchmark {
 public:
  explicit Benchmark(const std::regex& wanted) {
    for (const Case& shape : AllCases()) {
      if (std::regex_search(shape.Name(), wanted)) entries_.emplace_back(shape);
    }
    if (entries_.empty()) throw std::invalid_argument("no case matches; one is f16/128/512x8192");
    const Work arithmetic = MultiplyAdds(Length::kBrief);
    operations_ = arithmetic.amount;
    peak_.runs = {arithmetic.run};
    for (const size_t streams : {1, 2, 4, 8}) {
      for (const bool prefetch : {false, true}) {
        const Work reading = ReadMemory(streams, prefetch, Length::kBrief);
        bytes_ = reading.amount;
        read_.runs.push_back(reading.run);
      }
    }
  }

  void Run(int rounds) {
    constexpr int kGgmlRounds = 2;  // for many queries, where one call takes seconds
    for (int round = 0; round < rounds; ++round) {
      peak_.Round();
      read_.Round();
      for (Entry& entry : entries_) {
        entry.fast.Round();
        entry.full.Round();
        if (entry.problem.queries < kMany || round < kGgmlRounds) entry.ggml.Round();
      }
    }
    for (Entry& entry : entries_) {
      if (entry.HasPeers()) entry.pytorch = TimePyTorch(entry.problem);
    }
  }

  void PrintTable() const {
    std::printf("%s, %d threads: FMA peak %.0f GFLOP/s, reads %.1f GB/s. %d heads over %d.\n",
                AllThreads().backend(), AllThreads().threads(), Peak() / 1e9, Bandwidth() / 1e9,
                int{kHeads}, int{kKeyHeads});
    std::printf("Times are in ms; - was not run.\n\n%-26s %9s %9s %8s %8s %9s %9s\n",
                "cache/size/queries x keys", "Sluice", "at full", "of peak", "of reads", "ggml",
                "PyTorch");
    for (const Entry& entry : entries_) {
      std::printf("%-26s", entry.problem.Name().c_str());
      PrintTime(entry.fast.best);
      PrintTime(entry.full.best);
      if (entry.problem.window) {
        std::printf(" %8s %8s", "", "");
      } else {
        std::printf(" %7.0f%% %7.0f%%", 100 * OfPeak(entry), 100 * OfBandwidth(entry));
      }
      PrintTime(entry.ggml.best);
      PrintTime(entry.pytorch.seconds);
      std::printf(" %s\n", entry.pytorch.settings.c_str());
    }
    std::printf("\n");
  }

  void PrintTargets() const {
    for (const int64_t queries : {kMany, int64_t{1}}) {
      const bool many = queries == kMany;
      const Entry* base = Find({SLUICE_F16, 128, queries, kKeys});
      for (const int64_t size : {128, 64, 256}) {
        const Entry* entry = Find({SLUICE_F16, size, queries, kKeys});
        if (entry == nullptr) continue;
        // The other sizes are to come within a fifth of the target for 128.
        const double least = (many ? 0.65 : 0.70) * (size == 128 ? 1 : 0.8);
        PrintTarget(*entry, many ? "of the FMA peak" : "of read bandwidth",
                    many ? OfPeak(*entry) : OfBandwidth(*entry), least);
      }
      if (const Entry* q8 = Find({SLUICE_Q8_0, 128, queries, kKeys}); q8 && base) {
        PrintTarget(*q8, "times the speed of f16", base->fast.best / q8->fast.best, many ? 1 : 1.3);
      }
      for (const bool window : {false, true}) {
        const Entry* shorter = Find({SLUICE_F16, 128, queries, kKeys, window});
        const Entry* longer = Find({SLUICE_F16, 128, queries, 10 * kKeys, window});
        if (shorter == nullptr || longer == nullptr) continue;
        std::printf("       %-26s %.2f times the time of a tenth of the keys\n",
                    longer->problem.Name().c_str(), longer->fast.best / shorter->fast.best);
      }
    }
  }

 private:
  double Peak() const { return operations_ / peak_.best; }
  double Bandwidth() const { return bytes_ / read_.best; }
  double OfPeak(const Entry& entry) const { return entry.Operations() / entry.fast.best / Peak(); }
  double OfBandwidth(const Entry& entry) const {
    return entry.Bytes() / entry.fast.best / Bandwidth();
  }

  const Entry* Find(const Case& shape) const {
    for (const Entry& entry : entries_) {
      if (entry.problem.Name() == shape.Name()) return &entry;
    }
    return nullptr;
  }

  static void PrintTime(double seconds) {
    if (seconds > 0 && std::isfinite(seconds)) {
      std::printf(" %9.*f", seconds < 0.01 ? 3 : 1, seconds * 1e3);
    } else {
      std::printf(" %9s", "-");
    }
  }

  static void PrintTarget(const Entry& entry, const char* unit, double figure, double least) {
    std::printf("%-6s %-26s %.3f %s; the target is %.2f\n", figure >= least ? "met" : "MISSED",
                entry.problem.Name().c_str(), figure, unit, least);
  }

  std::list<Entry> entries_;  // which never move, as their timers point into them
  Timer peak_;
  Timer read_;
  double operations_ = 0;  // in one call of each of those
  double bytes_ = 0;
};

}  // namespace
}  // namespace sluice::bench

int main(int argc, char** argv) try {
  const int rounds = argc > 2 ? std::atoi(argv[2]) : 5;
  if (argc > 3 || rounds < 1) throw std::invalid_argument("expected [REGEX [ROUNDS]]");
  sluice::bench::Benchmark benchmark{std::regex(argc > 1 ? argv[1] : "")};
  benchmark.Run(rounds);
  benchmark.PrintTable();
  benchmark.PrintTargets();
} catch (const std::exception& error) {
  std::fprintf(stderr, "sluice_bench_attention: %s\n", error.what());
  return 1;
}
