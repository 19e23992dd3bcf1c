// Which target a context gets on other x86 CPUs than this one, and what it says if the best is
// missing. Highway is told what to detect, and no kernel runs.

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <string>

#include "sluice/sluice.hpp"

namespace sluice::test {
namespace {

struct CpuModel {
  const char* name;
  int64_t detected;  // by hwy::SupportedTargets
  int64_t best;
};

constexpr int64_t kWestmere = HWY_SSE2 | HWY_SSSE3 | HWY_SSE4;
constexpr int64_t kHaswell = kWestmere | HWY_AVX2;
constexpr int64_t kIceLake = kHaswell | HWY_AVX3 | HWY_AVX3_DL;
constexpr CpuModel kModels[] = {
    {"Core2", HWY_SSE2 | HWY_SSSE3, HWY_SSE2},
    {"Westmere", kWestmere, HWY_SSE4},
    {"Haswell", kHaswell, HWY_AVX2},
    {"Skylake", kHaswell | HWY_AVX3, HWY_AVX3},
    {"IceLake", kIceLake, HWY_AVX3_DL},
    {"Zen4", kIceLake | HWY_AVX3_ZEN4, HWY_AVX3_ZEN4},
    {"SapphireRapids", kIceLake | HWY_AVX3_SPR, HWY_AVX3_ZEN4},
};

std::string NameOf(int64_t target) {
  std::string name = hwy::TargetName(target);
  for (char& c : name) c = static_cast<char>(std::tolower(c));
  return name;
}

bool LinuxListsFlag(const std::string& flag) {
  std::ifstream cpuinfo("/proc/cpuinfo");
  const std::istream_iterator<std::string> end;
  return std::find(std::istream_iterator<std::string>(cpuinfo), end, flag) != end;
}

// Highway knows nothing of VNNI on these targets, so that comes from the real CPU.
std::string BackendOf(int64_t target) {
  const bool vnni = (target == HWY_AVX2 && LinuxListsFlag("avx_vnni")) ||
                    (target == HWY_AVX3 && LinuxListsFlag("avx512_vnni"));
  return NameOf(target) + (vnni ? "_vnni" : "");
}

// Prints a context's backend and warning, and exits. A process detects its CPU only once.
[[noreturn]] void ReportOn(const CpuModel& model, const char* backend) {
  hwy::SetSupportedTargetsForTest(model.detected);
  const Context context(backend, 1);
  std::fprintf(stderr, "%s: %s.", context.backend(),
               context.warning() != nullptr ? context.warning() : "no warning");
  std::_Exit(0);
}

class Targets : public testing::TestWithParam<CpuModel> {};
INSTANTIATE_TEST_SUITE_P(, Targets, testing::ValuesIn(kModels),
                         [](const auto& model) { return model.param.name; });

TEST_P(Targets, AreTheBestThatTheCpuRunsOrTheContextSaysSo) {
  const CpuModel& model = GetParam();
  if (((model.detected | HWY_STATIC_TARGET) & HWY_TARGETS & (model.best - 1)) != 0) {
    GTEST_SKIP() << "this build has a better target than the default ones";
  }
  const std::string best = NameOf(model.best);
  const int64_t usable = model.detected & HWY_TARGETS;
  const std::string next_best = BackendOf(usable & -usable);
  const std::string expected =
      (HWY_TARGETS & model.best) != 0
          ? "^" + BackendOf(model.best) + ": no warning"
          : "^" + next_best + ": this CPU runs " + best + ", but .* is " + next_best + ",.*Rebuild";
  EXPECT_EXIT(ReportOn(model, "cpu"), testing::ExitedWithCode(0), expected);
}

TEST_P(Targets, GiveNoWarningIfALowerOneIsNamed) {
  if ((HWY_TARGETS & HWY_SSE2) == 0 || (GetParam().detected & HWY_TARGETS) == HWY_SSE2) {
    GTEST_SKIP() << "sse2 is not a lower target here";
  }
  EXPECT_EXIT(ReportOn(GetParam(), "sse2"), testing::ExitedWithCode(0), "^sse2: no warning");
}

}  // namespace
}  // namespace sluice::test
