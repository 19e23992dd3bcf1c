// The library as a guest in another program's process.

#include <omp.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>

#include "tests/fixture.h"

namespace sluice::test {
namespace {

// A layer large enough to go to several threads.
class HostFixture : public OnEveryBackend {
 protected:
  Values Run(Context& on) const {
    Values out(SLUICE_F32, 64, 512);
    on.Linear(weights_, x_, out);
    return out;
  }

 private:
  const Values x_ = Values::Gaussian(random, SLUICE_F32, 64, 512);
  const Weights weights_ = Layer(random, SLUICE_F32, 512, 512).Load(context);
};

SLUICE_SUITE_OF(Host, HostFixture);

TEST_P(Host, KeepsItsSubnormals) {
  Run(context);
  const volatile float tiny = 1e-40f;
  const volatile float one = 1;
  EXPECT_NE(BitCast<uint32_t>(tiny * one), 0u);
}

TEST_P(Host, LendsItsRoundingModeToTheWorkersForOneCall) {
  SLUICE_CPU_ONLY();
  const Values nearest = Run(context);
  Context alone(backend(), 1);
  std::fesetround(FE_UPWARD);
  const Values expected = Run(alone);
  for (int i = 0; i < 20; ++i) EXPECT_TRUE(SameBits(Run(context), expected));
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
  EXPECT_FALSE(SameBits(expected, nearest));
#pragma omp parallel num_threads(2)
  EXPECT_EQ(std::fegetround(), FE_TONEAREST);
}

TEST_P(Host, MayCallFromItsOwnParallelRegion) {
  const Values expected = Run(context);
#pragma omp parallel num_threads(2)
  {
    Context own(backend(), 4);
    EXPECT_TRUE(SameBits(Run(own), expected));
  }
}

TEST_P(Host, MayForkAndCallInTheChild) {
  SLUICE_CPU_ONLY();
  const Values expected = Run(context);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(SameBits(Run(context), expected) ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace sluice::test
