// One layer of experts for the benchmark, and the programs that compete on it.
#ifndef SLUICE_BENCH_EXPERTS_PROBLEM_H_
#define SLUICE_BENCH_EXPERTS_PROBLEM_H_

#include <cstdint>
#include <functional>
#include <vector>

#include "tests/support/values.h"

namespace sluice::bench {

struct ExpertShape {
  const char* model;
  sluice_dtype dtype;
  int64_t width;
  int64_t hidden;
  int32_t experts;
  int64_t per_token;
};

// Each matrix has the rows of all the experts, one after the other, as in a GGUF file.
struct ExpertSource : ExpertShape {
  explicit ExpertSource(const ExpertShape& shape);

  test::Values gate;
  test::Values up;
  test::Values down;
};

// A batch, and routings for it in which each token takes different experts at random.
class Batch {
 public:
  Batch(const ExpertShape& shape, int64_t tokens);

  // Each call gives the next routing, which names the experts that have been idle for longest. So
  // no cache still holds them.
  const int32_t* NextRouting();
  // How many experts each routing names.
  int64_t experts_named() const { return experts_named_; }

  test::Values x;
  test::Values out;
  std::vector<float> weights;

 private:
  int32_t experts_;
  int32_t experts_named_ = 0;
  std::vector<int32_t> chosen_;
};

// It may borrow from its source. Each call runs the layer once on that batch.
using ExpertLayer = std::function<void(Batch& batch)>;

ExpertLayer ExpertsOnSluice(const ExpertSource& source);
// Empty in a build without ggml, or if it cannot repack this format on this CPU.
ExpertLayer ExpertsOnGgml(const ExpertSource& source, bool repack);

}  // namespace sluice::bench

#endif  // SLUICE_BENCH_EXPERTS_PROBLEM_H_
