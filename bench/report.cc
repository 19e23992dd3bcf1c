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
    {"contest/Gelu/Sluice", "contest/Gelu/Highway", 3.5},
    {"contest/FastGelu/Sluice", "contest/FastGelu/Highway", 3},
    {"contest/Tanh/Sluice", "contest/Tanh/Highway", 2.5},
    {"contest/GeluErf/Sluice", "contest/GeluErf/oneDNN", 1.4},
    {"contest/Silu/Sluice", "contest/Silu/oneDNN", 2.2},
    {"gate/Gelu/fused", "gate/Gelu/apart", 1},
    {"gate/Silu/fused", "gate/Silu/apart", 1},
    {"narrow/Gelu/f16", "contest/Gelu/Sluice", 0.75},
    {"narrow/Gelu/bf16", "contest/Gelu/Sluice", 0.75},
    {"large/Gelu", "limit/memcpy", 0.85},
};

void Print(const std::string& what, double measured, const char* relation, double wanted) {
  const bool met = *relation == '<' ? measured < wanted : measured >= wanted;
  std::printf("%-58s %9.2f %2s %6.2f  %s\n", what.c_str(), measured, relation, wanted,
              met ? "met" : "MISSED");
}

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
    for (const char* unit : {kUlp, kAbsolute}) {
      if (run.counters.count(unit) == 0) continue;
      char error[40];
      std::snprintf(error, sizeof(error), "%.3g %s", run.counters.at(unit).value, unit);
      result.error = error;
    }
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
  std::printf("\n%-36s %9s %9s %9s  %-18s %s\n", "Benchmark", "median", "least", "most",
              "10^9 a second", "worst error");
  for (const auto& [index, result] : results_) {
    std::printf("%-36s %9.3f %9.3f %9.3f  %-18s %s\n", result.name.c_str(), result.Median(),
                result.rates.front(), result.rates.back(), result.unit.c_str(),
                result.error.c_str());
  }

  std::printf("\n%-58s %9s %9s\n", "Target, on medians", "measured", "wanted");
  for (const auto& [subject, yardstick, least] : kTargets) {
    if (Best(subject) == 0 || Best(yardstick) == 0) continue;
    Print(std::string(subject) + " over " + yardstick, Best(subject) / Best(yardstick),
          ">=", least);
  }
  if (const double calls = Best("small/Gelu"); calls != 0)
    Print("small/Gelu, ns a call", 1 / calls, "<", 100);
  double slowdown = 0;
  for (const auto& [index, result] : results_) {
    if (result.name.rfind("range/", 0) != 0) continue;
    const std::string function = result.name.substr(6, result.name.rfind('/') - 6);
    slowdown = std::max(slowdown, Best("contest/" + function + "/Sluice") / result.Median());
  }
  if (slowdown != 0) Print("the slowest range, over usual inputs", slowdown, "<", 2);
}

}  // namespace sluice::bench
