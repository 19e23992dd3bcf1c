// sluice_bench_experts [REGEX [ROUNDS]]: one layer of experts, beside ggml and the memory's limit.
//
// Each round runs everything in turn, and each figure is the best of all rounds.

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <list>
#include <regex>
#include <stdexcept>
#include <string>

#include "bench/bench.h"
#include "bench/experts/problem.h"
#include "bench/limits.h"
#include "bench/timer.h"

namespace sluice::bench {
namespace {

constexpr ExpertShape kShapes[] = {{"qwen3-30b", SLUICE_Q4_K, 2048, 768, 128, 8},
                                   {"gpt-oss-20b", SLUICE_Q4_0, 2880, 2880, 32, 4}};

struct Entry {
  Entry(std::string case_name, const ExpertShape& shape, int64_t tokens)
      : name(std::move(case_name)), batch(shape, tokens) {}

  void Add(Timer& timer, const ExpertLayer& layer) {
    if (layer) timer.runs.emplace_back([this, layer] { layer(batch); });
  }

  std::string name;
  Batch batch;
  Timer sluice;
  Timer ggml;  // the faster of plain and repacked
};

// Returns whether any case of this shape is wanted.
bool Compare(const ExpertShape& shape, const std::regex& wanted, int rounds) {
  std::list<Entry> entries;  // which never move, as their timers point into them
  for (const int64_t tokens : {1, 4, 32, 512}) {
    const std::string name =
        std::string(shape.model) + "/" + test::Name(shape.dtype) + "/" + std::to_string(tokens);
    if (std::regex_search(name, wanted)) entries.emplace_back(name, shape, tokens);
  }
  if (entries.empty()) return false;

  const ExpertSource source(shape);
  const ExpertLayer ours = ExpertsOnSluice(source);
  const ExpertLayer stock[] = {ExpertsOnGgml(source, false), ExpertsOnGgml(source, true)};
  for (Entry& entry : entries) {
    entry.Add(entry.sluice, ours);
    for (const ExpertLayer& layer : stock) entry.Add(entry.ggml, layer);
  }
  Timer read;
  double bytes_read = 0;
  for (const size_t streams : {1, 2, 4, 8}) {
    for (const bool prefetch : {false, true}) {
      const Work reading = ReadMemory(streams, prefetch, Length::kBrief);
      bytes_read = reading.amount;
      read.runs.push_back(reading.run);
    }
  }

  for (int round = 0; round < rounds; ++round) {
    read.Round();
    for (Entry& entry : entries) {
      for (Timer* timer : {&entry.sluice, &entry.ggml}) timer->Round();
    }
  }

  const double bandwidth = bytes_read / read.best;
  const double expert_bytes = 3.0 * shape.hidden * source.up.RowBytes();
  std::printf("%s, %d threads, reads %.1f GB/s. Times are in ms.\n%-24s %9s %9s %9s %11s\n",
              AllThreads().backend(), AllThreads().threads(), bandwidth / 1e9,
              "model/format/tokens", "Sluice", "of reads", "ggml", "ggml/Sluice");
  for (const Entry& entry : entries) {
    const double rate = expert_bytes * entry.batch.experts_named() / entry.sluice.best;
    std::printf("%-24s %9.3f %8.0f%%", entry.name.c_str(), 1e3 * entry.sluice.best,
                100 * rate / bandwidth);
    if (std::isfinite(entry.ggml.best)) {
      std::printf(" %9.3f %11.2f", 1e3 * entry.ggml.best, entry.ggml.best / entry.sluice.best);
    }
    std::printf("\n");
  }
  std::printf("\n");
  return true;
}

}  // namespace
}  // namespace sluice::bench

int main(int argc, char** argv) try {
  const int rounds = argc > 2 ? std::atoi(argv[2]) : 5;
  if (argc > 3 || rounds < 1) throw std::invalid_argument("expected [REGEX [ROUNDS]]");
  const std::regex wanted(argc > 1 ? argv[1] : "");
  bool any = false;
  for (const auto& shape : sluice::bench::kShapes)
    any |= sluice::bench::Compare(shape, wanted, rounds);
  if (!any) throw std::invalid_argument("no case matches; one is qwen3-30b/Q4_K/512");
} catch (const std::exception& error) {
  std::fprintf(stderr, "sluice_bench_experts: %s\n", error.what());
  return 1;
}
