// What the suites for sluice_linear and sluice_ffn share.
#ifndef SLUICE_TESTS_LAYER_FIXTURE_H_
#define SLUICE_TESTS_LAYER_FIXTURE_H_

#include <algorithm>
#include <cstdio>
#include <functional>

#include "tests/fixture.h"

namespace sluice::test {

inline constexpr sluice_storage kStorages[] = {SLUICE_PACK, SLUICE_BORROW};

class LayerFixture : public OnEveryBackend {
 protected:
  // Tests of layers can only sample, so they keep half of the bound as headroom.
  testing::AssertionResult Accurate(const Values& out, const Values& x,
                                    const std::function<Row(const Row&)>& exact) {
    for (int64_t row = 0; row < x.rows(); ++row) {
      const double share = Distance(RowOf(out, row), exact(RowOf(x, row))) / kLayerBound;
      worst_ = std::max(worst_, share);
      if (share > 0.5) {
        return testing::AssertionFailure()
               << "error / bound is " << share << " in row " << row << " of " << x.rows() << " x "
               << x.cols() << " -> " << out.cols();
      }
    }
    return testing::AssertionSuccess();
  }

  void TearDown() override {
    if (worst_ > 0) std::printf("error / bound: %.3f\n", worst_);
  }

 private:
  double worst_ = 0;
};

}  // namespace sluice::test

#endif  // SLUICE_TESTS_LAYER_FIXTURE_H_
