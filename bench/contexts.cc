#include <strings.h>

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

bool IsUnderTest(const char* name) { return strcasecmp(name, AllThreads().backend()) == 0; }

}  // namespace sluice::bench
