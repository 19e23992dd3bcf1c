#include "bench/report.h"

#include <algorithm>
#include <cstdio>

#include "bench/bench.h"

namespace sluice::bench {
namespace {

struct Target {
  const char* subject;
  const char* yardstick;
  double least;
};

constexpr Target kTargets[] = {
    {"activate/Gelu/f32", "baseline/Gelu", 2.5},
    {"ffn/f32/packed/512", "limit/fma", 0.65},
    {"ffn/f32/packed/1", "limit/read", 0.75},
};

}  // namespace

bool Report::ReportContext(const Context& context) {
  PrintBasicContext(&GetErrorStream(), context);
  return true;
}

void Report::ReportRuns(const std::vector<Run>& runs) {
  for (const Run& run : runs) {
    if (run.run_type != Run::RT_Iteration) continue;
    Result& result = results_[run.family_index];
    result.name = run.run_name.function_name;
    result.unit = run.report_label;
    const double rate = run.counters.at(kRate);
    result.rates.insert(std::upper_bound(result.rates.begin(), result.rates.end(), rate), rate);
  }
}

double Report::Best(const std::string& name) const {
  double best = 0;
  for (const auto& [index, result] : results_) {
    if ((result.name + "/").rfind(name + "/", 0) == 0) best = std::max(best, result.Median());
  }
  return best;
}

void Report::Finalize() {
  std::printf("\n%-36s %9s %9s %9s  10^9 a second\n", "Benchmark", "median", "least", "most");
  for (const auto& [index, result] : results_) {
    std::printf("%-36s %9.3f %9.3f %9.3f  %s\n", result.name.c_str(), result.Median(),
                result.rates.front(), result.rates.back(), result.unit.c_str());
  }
  std::printf("\n%-58s %9s %9s\n", "Ratio of medians", "measured", "target");
  for (const auto& [subject, yardstick, least] : kTargets) {
    if (Best(subject) == 0 || Best(yardstick) == 0) continue;
    const double ratio = Best(subject) / Best(yardstick);
    std::printf("%-28s / %-27s %9.2f %9.2f  %s\n", subject, yardstick, ratio, least,
                ratio >= least ? "met" : "MISSED");
  }
}

}  // namespace sluice::bench
