// What the suites for sluice_linear and sluice_ffn share.
#ifndef SLUICE_TESTS_LAYER_FIXTURE_H_
#define SLUICE_TESTS_LAYER_FIXTURE_H_

#include <algorithm>
#include <cstdio>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "tests/fixture.h"

namespace sluice::test {

class LayerJudge {
 public:
  LayerJudge() = default;
  LayerJudge(const LayerJudge&) = delete;
  LayerJudge& operator=(const LayerJudge&) = delete;
  ~LayerJudge() {
    if (worst_ > 0) std::printf("error / bound: %.3f\n", worst_);
  }

 protected:
  // Tests of layers can only sample, so they keep half of the bound as headroom.
  testing::AssertionResult Accurate(const Values& out, const Values& x,
                                    const std::function<Row(const Row&)>& exact,
                                    double bound = kLayerBound) {
    for (int64_t row = 0; row < x.rows(); ++row) {
      const double share = Distance(RowOf(out, row), exact(RowOf(x, row))) / bound;
      worst_ = std::max(worst_, share);
      if (share > 0.5) {
        return testing::AssertionFailure()
               << "error / bound is " << share << " in row " << row << " of " << x.rows() << " x "
               << x.cols() << " -> " << out.cols();
      }
    }
    return testing::AssertionSuccess();
  }

 private:
  double worst_ = 0;
};

class LayerFixture : public OnEveryBackend, public LayerJudge {
 protected:
  // A GPU cannot borrow host memory; tests/cuda has it borrow its own.
  static std::vector<sluice_storage> Storages() {
    if (IsGpu(backend())) return {SLUICE_PACK};
    return {SLUICE_PACK, SLUICE_BORROW};
  }

  // For 17 rows or more, which take a CPU's kernels for many rows. A GPU's start 16 rows later.
  static int Many(int rows) { return IsGpu(backend()) ? rows + 16 : rows; }

  // At fast precision. A backend that does not round its inputs is held to that.
  static double FastBound(sluice_dtype dtype) {
    std::set<std::string> others = {
        "sse2",      "ssse3",   "sse4", "avx2",     "avx2_vnni",       "avx3",
        "avx3_vnni", "avx3_dl", "neon", "neon_dot", "neon_without_aes"};
#ifdef SLUICE_TEST_NEWER_DOTS
    others.erase("sse2");
#endif
    const bool bf16_dots = others.count(backend()) == 0;
    const bool rounds = IsGpu(backend()) ? dtype != SLUICE_F32 : dtype == SLUICE_BF16 && bf16_dots;
    return rounds ? kFastLayerBound : kLayerBound;
  }
};

}  // namespace sluice::test

#endif  // SLUICE_TESTS_LAYER_FIXTURE_H_
