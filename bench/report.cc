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

// The most that the cases of a group in tiny.cc may be slowed by some inputs.
struct TinyTarget {
  const char* group;
  const char* inputs;
  double most;
};

constexpr TinyTarget kTinyTargets[] = {
    {"activation", "1e-20", 2},  {"activation", "1e-40", 2}, {"softmax", "1e-40", 2},
    {"float-layer", "1e-40", 2}, {"float-layer", "1%", 1.2}, {"block-layer", "zeros", 1.2},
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

double Report::TinySlowdown(const Result& result) const {
  if (result.name.rfind("tiny/", 0) != 0) return 0;
  const std::string usual = result.name.substr(0, result.name.rfind('/')) + "/usual";
  return result.name == usual ? 0 : Best(usual) / result.Median();
}

void Report::PrintTinyTargets() const {
  for (const auto& [group, inputs, most] : kTinyTargets) {
    const std::string prefix = std::string("tiny/") + group + "/";
    double worst = 0;
    for (const auto& [index, result] : results_) {
      if (result.name.rfind(prefix, 0) == 0 &&
          result.name.substr(result.name.rfind('/') + 1) == inputs) {
        worst = std::max(worst, TinySlowdown(result));
      }
    }
    if (worst != 0)
      Print("the slowest " + prefix + inputs + ", over usual inputs", worst, "<", most);
  }
}

void Report::Finalize() {
  std::printf("\n%-36s %9s %9s %9s  %-18s %s\n", "Benchmark", "median", "least", "most",
              "10^9 a second", "worst error");
  for (const auto& [index, result] : results_) {
    std::printf("%-36s %9.3f %9.3f %9.3f  %-18s %s", result.name.c_str(), result.Median(),
                result.rates.front(), result.rates.back(), result.unit.c_str(),
                result.error.c_str());
    if (const double slowdown = TinySlowdown(result); slowdown != 0)
      std::printf("%.2f times the usual time", slowdown);
    std::printf("\n");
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
  PrintTinyTargets();
}

}  // namespace sluice::bench
