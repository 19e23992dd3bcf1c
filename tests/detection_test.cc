// tools/test-platforms runs this on emulated CPUs too.

#include "cpu/detection.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

namespace sluice::test {
namespace {

TEST(Detection, FromCpuidAgreesWithHighway) {
  constexpr int64_t kSimd = (int64_t{HWY_SSE2} << 1) - 1;  // Highway adds its scalar fallbacks
  EXPECT_EQ(cpu::DetectTargets(), hwy::SupportedTargets() & kSimd);
}

}  // namespace
}  // namespace sluice::test
