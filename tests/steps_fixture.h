// What the tests of the small steps share.
#ifndef SLUICE_TESTS_STEPS_FIXTURE_H_
#define SLUICE_TESTS_STEPS_FIXTURE_H_

#include <vector>

#include "tests/fixture.h"
#include "tests/support/exact_steps.h"

namespace sluice::test {

class StepsFixture : public OnEveryBackend {
  void SetUp() override { SLUICE_CPU_ONLY(); }
};

// Whether each value is within `bound` of what is expected.
inline testing::AssertionResult Near(const Row& actual, const Row& expected, double bound) {
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "the sizes differ";
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::abs(actual[i] - expected[i]) <= bound) continue;
    return testing::AssertionFailure()
           << "value " << i << " is " << actual[i] << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

// The status of a call through the C++ interface.
template <class Call>
sluice_status StatusOf(const Call& call) {
  try {
    call();
    return SLUICE_OK;
  } catch (const Error& error) {
    return error.status();
  }
}

#define EXPECT_REFUSED(call, ...) EXPECT_TRUE(Refused(StatusOf([&] { call; }), __VA_ARGS__))

}  // namespace sluice::test

#endif  // SLUICE_TESTS_STEPS_FIXTURE_H_
