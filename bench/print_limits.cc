// Prints this machine's limits on all threads, as a line of JSON, in 10^9 bytes or operations a
// second. For each line of its input, it then times reading again.

#include <algorithm>
#include <cstdio>
#include <iostream>
#include <string>

#include "bench/bench.h"
#include "bench/limits.h"

int main() {
  namespace bench = sluice::bench;
  const auto best = [](const bench::Work& work) {
    double rate = 0;
    for (int i = 0; i < 20; ++i) rate = std::max(rate, bench::Rate(work));
    return rate;
  };
  std::printf(R"({"backend": "%s", "threads": %d, "read": %f, "f32": %f, "bf16": %f, "int8": %f})"
              "\n",
              bench::AllThreads().backend(), bench::AllThreads().threads(),
              best(bench::FastestRead()), best(bench::MultiplyAdds()), best(bench::Bf16Dots()),
              best(bench::Int8Dots()));
  for (std::string line; std::fflush(stdout) == 0 && std::getline(std::cin, line);) {
    std::printf("%f\n", best(bench::FastestRead()));
  }
}
