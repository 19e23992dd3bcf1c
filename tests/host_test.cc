// The library as a guest in another program's process.

#include <omp.h>

#include <atomic>
#include <cfenv>
#include <cfloat>
#include <functional>
#include <thread>

#include "tests/flush_to_zero.h"
#include "tests/host_fixture.h"

namespace sluice::test {
namespace {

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
  size_t before = 0, most = 0;
#pragma omp parallel num_threads(2)
  {
#pragma omp single
    before = ThreadsInProcess().size();
    if (omp_get_thread_num() == 0) {
      Context own(backend(), 8);
      for (int i = 0; i < 20; ++i) Run(own);
      done = true;
    }
    while (!done) most = std::max(most, ThreadsInProcess().size());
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

// CTest also runs this under OMP_THREAD_LIMIT=1.
TEST_P(Host, MayLimitOpenMpAndIsToldTheTrueCount) {
  SLUICE_CPU_ONLY();
  EXPECT_EQ(Context(backend(), 3).threads(), std::min(3, omp_get_thread_limit()));
}

}  // namespace
}  // namespace sluice::test
