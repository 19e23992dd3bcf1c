// What the suites of attention share.
#ifndef SLUICE_TESTS_ATTENTION_FIXTURE_H_
#define SLUICE_TESTS_ATTENTION_FIXTURE_H_

#include <cstdio>

#include "tests/attention_problem.h"
#include "tests/fixture.h"

namespace sluice::test {

// One count for each shape of work: one query, a few, and more than a panel of any target.
inline constexpr int64_t kQueryCounts[] = {1, 3, 35};

class AttentionFixture : public OnEveryBackend {
 protected:
  void SetUp() override {
    if (IsGpu(backend())) GTEST_SKIP() << "CUDA has no attention, as AttentionRefusal checks";
  }
  void TearDown() override {
    if (worst_ > 0) std::printf("  worst error / bound: %.3f\n", worst_);
  }

  // Whether the result is within half its bound, and nothing was written beside it. `stride` is as
  // for AttentionProblem::Error.
  testing::AssertionResult Accurate(const AttentionProblem& p, int64_t stride = 1) {
    const HeadValues out = p.Run(context);
    const double share =
        p.Error(out, stride) /
        (p.precision == SLUICE_PRECISION_FAST ? kFastAttentionBound : kAttentionBound);
    worst_ = std::max(worst_, share);
    if (share <= 0.5 && out.values.PaddingUntouched()) return testing::AssertionSuccess();
    return testing::AssertionFailure()
           << "error / bound is " << share << " for " << p.q.tokens << " queries, " << p.KeyCount()
           << " keys, " << p.q.heads << " heads over " << p.k.heads << ", "
           << Name(p.k.values.dtype()) << " keys of " << p.k.values.cols() << ", "
           << Name(p.v.values.dtype()) << " values of " << p.v.values.cols() << ", precision "
           << p.precision;
  }

  // Whether each output is within `tolerance` of expected(query, head, i).
  template <class Expected>
  testing::AssertionResult Gives(const AttentionProblem& p, const Expected& expected,
                                 double tolerance) {
    const HeadValues out = p.Run(context);
    for (int64_t query = 0; query < out.tokens; ++query) {
      for (int64_t head = 0; head < out.heads; ++head) {
        for (int64_t i = 0; i < out.values.cols(); ++i) {
          const double actual = out.values.Get(out.RowOf(query, head), i);
          const double wanted = expected(query, head, i);
          if (std::abs(actual - wanted) <= tolerance * std::abs(wanted)) continue;
          return testing::AssertionFailure()
                 << "query " << query << " of " << out.tokens << ", head " << head << ", value "
                 << i << " is " << actual << ", not " << wanted;
        }
      }
    }
    return testing::AssertionSuccess();
  }

 private:
  double worst_ = 0;
};

// For HeadValues::Fill, and for Gives.
inline auto Always(double value) {
  return [=](int64_t /*token*/, int64_t /*head*/, int64_t /*i*/) { return value; };
}

}  // namespace sluice::test

#endif  // SLUICE_TESTS_ATTENTION_FIXTURE_H_
