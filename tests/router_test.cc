// Choosing experts. The property test holds every option to float64.

#include <vector>

#include "tests/steps_fixture.h"

namespace sluice::test {
namespace {

class RouterFixture : public StepsFixture {
 protected:
  void TopTwo(const std::vector<float>& logits) {
    context.Route(OneRow(logits), 2, experts.data(), weights.data(), options);
  }

  sluice_route_options options = Defaults<sluice_route_options>();
  std::vector<int32_t> experts{-7, -7};
  std::vector<float> weights{-7, -7};
};

SLUICE_SUITE_OF(Router, RouterFixture);

TEST_P(Router, NeverChoosesFromADroppedGroupEvenIfAllScoresAreNegative) {
  const float bias[] = {-1, -1, -1, -1};
  options.scoring = SLUICE_SCORE_SIGMOID, options.bias = bias;
  options.groups = 2, options.kept_groups = 1, options.renormalise = 1;
  TopTwo({2, 1, 0, -1});
  EXPECT_EQ(experts, (std::vector<int32_t>{0, 1}));
  EXPECT_TRUE(Near({weights[0], weights[1]}, {0.546449, 0.453551}, 1e-6));
}

TEST_P(Router, ChoosesDistinctExpertsAmongNansAndTies) {
  for (const sluice_scoring scoring : {SLUICE_SCORE_SOFTMAX, SLUICE_SCORE_SIGMOID}) {
    options.scoring = scoring;
    for (const float value : {NAN, 0.0f, -INFINITY, INFINITY}) {
      TopTwo({value, value, value, value});
      EXPECT_EQ(experts, (std::vector<int32_t>{0, 1})) << value;
    }
  }
  TopTwo({NAN, -3, NAN, 1});
  EXPECT_EQ(experts, (std::vector<int32_t>{3, 1}));
}

TEST_P(Router, UsesItsBiasToChooseButNotToWeigh) {
  const float bias[] = {0, 0, 5};
  options.bias = bias, options.scale = 3;
  TopTwo({std::log(5.0f), std::log(3.0f), std::log(2.0f)});
  EXPECT_EQ(experts, (std::vector<int32_t>{2, 0}));
  EXPECT_TRUE(Near({weights[0], weights[1]}, {0.6, 1.5}, 1e-6));
}

TEST_P(Router, RefusesBadArgumentsAndWritesNothing) {
  EXPECT_REFUSED(TopTwo({1}), "there are 1 experts to choose from");
  EXPECT_REFUSED(context.Route(OneRow({1, 2}), 2, nullptr, weights.data()), "experts is NULL");
  EXPECT_REFUSED(context.Route(View(weights.data(), 1, 2), 2, experts.data(), weights.data()),
                 "overlaps");
  options.groups = 2;
  EXPECT_REFUSED(TopTwo({1, 2, 3, 4}), "kept_groups is 0");
  options.kept_groups = 1;
  EXPECT_REFUSED(TopTwo({1, 2, 3}), "do not make 2 equal groups");
  EXPECT_REFUSED(TopTwo({1, 2}), "there are 1 experts to choose from");
  EXPECT_EQ(experts, (std::vector<int32_t>{-7, -7}));
  EXPECT_EQ(weights, (std::vector<float>{-7, -7}));
}

}  // namespace
}  // namespace sluice::test
