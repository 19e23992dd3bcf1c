#include <strings.h>

#include <regex>

#include "bench/bench.h"

namespace sluice::bench {

Context& AllThreads() {
  static Context context;
  return context;
}

Context& OneThread() {
  static Context context(AllThreads().backend(), 1);
  return context;
}

std::string TargetUnderTest() {
  return std::regex_replace(AllThreads().backend(), std::regex("_(vnni|dot)$"), "");
}

bool IsUnderTest(const char* name) { return strcasecmp(name, TargetUnderTest().c_str()) == 0; }

}  // namespace sluice::bench
