#include <cstdio>
#include <string>
#include <vector>

#include <benchmark/benchmark.h>

#include "bench/bench.h"
#include "bench/limits.h"
#include "bench/report.h"

namespace sluice::bench {

void Add(const std::string& name, double amount, const char* unit,
         const std::function<std::function<void()>()>& prepare,
         const std::map<std::string, double>& other_counters) {
  const auto run = [=](benchmark::State& state) {
    const std::function<void()> call = prepare();
    for ([[maybe_unused]] const auto iteration : state) {
      call();
      benchmark::ClobberMemory();
    }
    state.counters[kRate] = {amount * 1e-9, benchmark::Counter::kIsIterationInvariantRate};
    state.counters.insert(other_counters.begin(), other_counters.end());
    state.SetLabel(unit);
  };
  // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the registry owns it
  benchmark::RegisterBenchmark(name.c_str(), run)->UseRealTime();
}

}  // namespace sluice::bench

int main(int argc, char** argv) {
  namespace bench = sluice::bench;
  // A shared machine's speed drifts. Many short repetitions in random order put Sluice and its
  // yardsticks through the same drift. The user's own flags come later, and win.
  std::string defaults[] = {"--benchmark_repetitions=21", "--benchmark_min_time=0.005",
                            "--benchmark_enable_random_interleaving=true"};
  std::vector<char*> arguments = {argv[0]};
  for (std::string& flag : defaults) arguments.push_back(flag.data());
  arguments.insert(arguments.end(), argv + 1, argv + argc);
  int count = static_cast<int>(arguments.size());
  benchmark::Initialize(&count, arguments.data());
  if (benchmark::ReportUnrecognizedArguments(count, arguments.data())) return 2;

  try {
    benchmark::AddCustomContext("backend", bench::AllThreads().backend());
    benchmark::AddCustomContext("threads", std::to_string(bench::AllThreads().threads()));
    // The C library copies large blocks in another way than small ones.
    for (const int mib : {4, 192}) {
      bench::Add("limit/memcpy/mib:" + std::to_string(mib), bench::CopyMemory(mib).amount,
                 "bytes copied", [=] { return bench::CopyMemory(mib).run; });
    }
    bench::AddContest();
    bench::AddActivations();
    bench::AddTinyInputs();
    bench::Report report;
    return benchmark::RunSpecifiedBenchmarks(&report) > 0 ? 0 : 2;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "sluice_bench: %s\n", error.what());
    return 1;
  }
}
