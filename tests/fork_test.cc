// The library in a process that forks.

#include <omp.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <functional>
#include <thread>

#include "tests/host_fixture.h"

namespace sluice::test {
namespace {

// Runs check() in a forked child, and fails if an expectation fails there or the child hangs.
void InForkedChild(const std::function<void()>& check) {
  std::fflush(stdout);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    check();
    std::fflush(stdout);
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

SLUICE_SUITE_OF(ForkingHost, HostFixture);

TEST_P(ForkingHost, MayForkAndCallInTheChild) {
  SLUICE_CPU_ONLY();
  const Values expected = Run(context);
  InForkedChild([&] { EXPECT_TRUE(SameBits(Run(context), expected)); });
}

// The parent's OpenMP workers do not exist in the child, nor the child's in the grandchild.
TEST_P(ForkingHost, GetsAllItsThreadsInEachGenerationOfForks) {
  SLUICE_CPU_ONLY();
  Context inherited(backend(), 3);
  const Values expected = Run(inherited);
  const auto check = [&] {
    EXPECT_EQ(inherited.threads(), 3);
    EXPECT_EQ(ThreadsStartedBy([&] { Run(inherited); }), 2);
    for (int i = 0; i < 20; ++i) EXPECT_TRUE(SameBits(Run(inherited), expected));
  };
  InForkedChild([&] {
    check();
    InForkedChild(check);
  });
}

TEST_P(ForkingHost, SharesItsThreadsInAChildOfAThreadThatNeverUsedOpenMp) {
  SLUICE_CPU_ONLY();
  std::thread([&] {
    InForkedChild([&] {
      Context own(backend(), 3);
      EXPECT_TRUE(own.warning() == nullptr || std::strstr(own.warning(), "forked") == nullptr);
      EXPECT_EQ(ThreadsStartedBy([&] { Run(own); }), 2);
      std::atomic<int> team{0};
      const auto own_region = [&] {
#pragma omp parallel num_threads(3)
        ++team;
      };
      EXPECT_EQ(ThreadsStartedBy(own_region), 0);
      EXPECT_EQ(team, 3);
    });
  }).join();
}

#ifndef KMP_VERSION_MAJOR  // LLVM's OpenMP survives a fork
TEST_P(ForkingHost, IsWarnedInAChildThatCannotShareItsThreads) {
  SLUICE_CPU_ONLY();
  Run(context);
  EXPECT_TRUE(context.warning() == nullptr || std::strstr(context.warning(), "forked") == nullptr);
  InForkedChild([&] {
    ASSERT_NE(context.warning(), nullptr);
    EXPECT_NE(std::strstr(context.warning(), "forked"), nullptr);
  });
}
#endif

TEST_P(ForkingHost, GetsADefaultTeamInAChildForkedDuringAnotherCall) {
  SLUICE_CPU_ONLY();
  Context own(backend());
  if (own.threads() == 1) GTEST_SKIP() << "the default here is one thread";
  const PausedCall other(backend());
  InForkedChild([&] { EXPECT_EQ(ThreadsStartedBy([&] { Run(own); }), own.threads() - 1); });
}

}  // namespace
}  // namespace sluice::test
