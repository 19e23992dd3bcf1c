// Prints each benchmark's median rate, and then the speed targets as ratios within the run.
#ifndef SLUICE_BENCH_REPORT_H_
#define SLUICE_BENCH_REPORT_H_

#include <benchmark/benchmark.h>

#include <map>
#include <string>
#include <vector>

namespace sluice::bench {

class Report : public benchmark::BenchmarkReporter {
 public:
  bool ReportContext(const Context& context) override;
  void ReportRuns(const std::vector<Run>& runs) override;
  void Finalize() override;

 private:
  struct Result {
    std::string name;
    std::string unit;
    std::string error;
    std::vector<double> rates;  // sorted

    double Median() const { return rates[rates.size() / 2]; }
  };

  // The best median of the benchmark `name` and those under "name/"; 0 if none ran.
  double Best(const std::string& name) const;

  // How many times slower a result of tiny.cc is than its case's usual inputs; 0 if it is not one.
  double TinySlowdown(const Result& result) const;
  void PrintTinyTargets() const;

  std::map<int64_t, Result> results_;  // in the order of registration
};

}  // namespace sluice::bench

#endif  // SLUICE_BENCH_REPORT_H_
