// Other libraries' activations, each as its own users would call it.
#ifndef SLUICE_BENCH_PEERS_H_
#define SLUICE_BENCH_PEERS_H_

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "sluice/sluice.h"

namespace sluice::bench {

// Inputs and outputs are this long. They stay in L2, and dwarf any library's cost for a call.
inline constexpr size_t kElements = 16384;

struct Contender {
  std::string library;
  sluice_activation f;
  std::function<void(const float* x, float* out)> run;  // on kElements, on the calling thread
};

// Each adds what it has for the instruction set under test.
void AddVectorMath(std::vector<Contender>& contenders);  // Highway's math and SLEEF
void AddOneDnn(std::vector<Contender>& contenders);

}  // namespace sluice::bench

#endif  // SLUICE_BENCH_PEERS_H_
