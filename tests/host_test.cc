// The library as a guest in another program's process.

#include <omp.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <cfloat>
#include <csignal>
#include <filesystem>
#include <functional>
#include <iterator>
#include <set>
#include <thread>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "tests/layer_fixture.h"

namespace sluice::test {
namespace {

ptrdiff_t ThreadsInProcess() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

// How many threads call() starts and leaves running. Threads that end meanwhile hide none.
int ThreadsStartedBy(const std::function<void()>& call) {
  using Tasks = std::filesystem::directory_iterator;
  const std::set<std::filesystem::path> before(Tasks("/proc/self/task"), Tasks{});
  call();
  int started = 0;
  for (const auto& task : Tasks("/proc/self/task")) started += before.count(task) == 0;
  return started;
}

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

// While this exists, another thread is in the middle of a call on a default context. One page of
// that call's input is unreadable, and the handler of the fault waits for the destructor.
class PausedCall {
 public:
  explicit PausedCall(const std::string& backend) {
    paused_ = released_ = false;
    struct sigaction pause = {};
    pause.sa_handler = [](int /*signal*/) {
      paused_ = true;
      while (!released_) usleep(100);
    };
    sigaction(SIGSEGV, &pause, &old_handler_);
    Protect(PROT_NONE);
    thread_ = std::thread([this, backend] { Context(backend).Activate(SLUICE_TANH, x_, x_); });
    while (!paused_) std::this_thread::yield();
  }

  ~PausedCall() {
    Protect(PROT_READ | PROT_WRITE);
    released_ = true;
    thread_.join();
    sigaction(SIGSEGV, &old_handler_, nullptr);
  }

 private:
  void Protect(int access) const {
    const size_t page = sysconf(_SC_PAGESIZE);
    uint8_t* middle = x_.Row(x_.rows() / 2);
    EXPECT_EQ(mprotect(middle - reinterpret_cast<uintptr_t>(middle) % page, page, access), 0);
  }

  static inline std::atomic<bool> paused_, released_;
  const Values x_{SLUICE_F32, 1024, 1024};
  struct sigaction old_handler_ = {};
  std::thread thread_;
};

// As a library built with -ffast-math leaves a thread.
class FlushToZero {
 public:
  FlushToZero() {
    std::fegetenv(&before_);
#ifdef __x86_64__
    _mm_setcsr(_mm_getcsr() | 0x8040);
#else
    std::fenv_t flushing = before_;
    flushing.__fpcr |= 1 << 24;
    std::fesetenv(&flushing);
#endif
  }
  ~FlushToZero() { std::fesetenv(&before_); }

 private:
  std::fenv_t before_;
};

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

// libgomp ends a nested region's threads with it, so a watcher counts them meanwhile.
TEST_P(Host, GetsNoNestedThreadsEvenIfItAllowsThem) {
  SLUICE_CPU_ONLY();
  const int levels = omp_get_max_active_levels();
  omp_set_max_active_levels(2);
  std::atomic<bool> done{false};
  ptrdiff_t before = 0, most = 0;
#pragma omp parallel num_threads(2)
  {
#pragma omp single
    before = ThreadsInProcess();
    if (omp_get_thread_num() == 0) {
      Context own(backend(), 8);
      for (int i = 0; i < 20; ++i) Run(own);
      done = true;
    }
    while (!done) most = std::max(most, ThreadsInProcess());
  }
  omp_set_max_active_levels(levels);
  EXPECT_LE(most, before);
}

TEST_P(Host, GetsOneTeamAtATimeForAllItsDefaultContexts) {
  SLUICE_CPU_ONLY();
  Context own(backend());
  if (own.threads() == 1) GTEST_SKIP() << "the default here is one thread";
  const Values expected = Run(context);
  const PausedCall other(backend());
  // A new thread has no OpenMP workers yet, so a team would have to start some.
  std::thread([&] {
    EXPECT_EQ(ThreadsStartedBy([&] { EXPECT_TRUE(SameBits(Run(own), expected)); }), 0);
  }).join();
}

SLUICE_SUITE_OF(Flushing, LayerFixture);

TEST_P(Flushing, LeavesTheActivationsTheirBounds) {
  SLUICE_CPU_ONLY();
  Values x(SLUICE_F32, 1, 40'000);
  for (int64_t i = 0; i < x.cols(); ++i) {
    i % 2 == 0 ? x.SetBits(0, i, static_cast<uint32_t>(random.Bits()))
               : x.Set(0, i, 30 * random.Gaussian());
  }
  for (const auto& [f, name] : kActivations) {
    const Values y = (FlushToZero(), Activate(f, x));
    for (int64_t i = 0; i < x.cols(); ++i) {
      const float in = x.Get(0, i);
      const double exact = Exact(f, in);
      if (std::fabs(in) < FLT_MIN || (std::fabs(exact) < FLT_MIN && y.Get(0, i) == 0)) continue;
      ASSERT_TRUE(Judge(f, in, y.Get(0, i), exact, HasFma(backend())).Passes())
          << name << "(" << in << ") = " << y.Get(0, i);
    }
  }
}

// These weights are so small that most of their f16 values and scales are subnormal.
TEST_P(Flushing, LeavesTheLayersTheirBounds) {
  SLUICE_CPU_ONLY();
  const Values x = Values::Gaussian(random, SLUICE_F32, 3, 256);
  for (const sluice_dtype dtype : {SLUICE_F16, SLUICE_BF16, SLUICE_Q4_0, SLUICE_Q6_K}) {
    const bool blocks = FindBlockFormat(dtype) != nullptr;
    Layer layer(random, dtype, 40, 256);
    layer.matrix = Values::Gaussian(random, dtype, 40, 256, dtype == SLUICE_Q6_K ? 0.01f : 2e-5f);
    for (const sluice_precision precision : {SLUICE_PRECISION_FULL, SLUICE_PRECISION_FAST}) {
      const Values out(SLUICE_F32, 3, 40);
      FlushToZero(), context.Linear(layer.Load(context, SLUICE_PACK, precision), x, out);
      const double fast = blocks ? kInt8LayerBound : FastBound(dtype);
      EXPECT_TRUE(Accurate(out, x, std::cref(layer),
                           precision == SLUICE_PRECISION_FAST ? fast : kLayerBound))
          << Name(dtype);
    }
  }
}

TEST_P(Host, MayForkAndCallInTheChild) {
  SLUICE_CPU_ONLY();
  const Values expected = Run(context);
  InForkedChild([&] { EXPECT_TRUE(SameBits(Run(context), expected)); });
}

// The parent's OpenMP workers do not exist in the child, nor the child's in the grandchild.
TEST_P(Host, GetsAllItsThreadsInEachGenerationOfForks) {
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

TEST_P(Host, SharesItsThreadsInAChildOfAThreadThatNeverUsedOpenMp) {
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
TEST_P(Host, IsWarnedInAChildThatCannotShareItsThreads) {
  SLUICE_CPU_ONLY();
  Run(context);
  EXPECT_TRUE(context.warning() == nullptr || std::strstr(context.warning(), "forked") == nullptr);
  InForkedChild([&] {
    ASSERT_NE(context.warning(), nullptr);
    EXPECT_NE(std::strstr(context.warning(), "forked"), nullptr);
  });
}
#endif

TEST_P(Host, GetsADefaultTeamInAChildForkedDuringAnotherCall) {
  SLUICE_CPU_ONLY();
  Context own(backend());
  if (own.threads() == 1) GTEST_SKIP() << "the default here is one thread";
  const PausedCall other(backend());
  InForkedChild([&] { EXPECT_EQ(ThreadsStartedBy([&] { Run(own); }), own.threads() - 1); });
}

// CTest also runs this under OMP_THREAD_LIMIT=1.
TEST_P(Host, MayLimitOpenMpAndIsToldTheTrueCount) {
  SLUICE_CPU_ONLY();
  EXPECT_EQ(Context(backend(), 3).threads(), std::min(3, omp_get_thread_limit()));
}

}  // namespace
}  // namespace sluice::test
