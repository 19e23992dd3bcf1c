// Seeded calls of every kind, over shapes, strides, dtypes, backends and invalid arguments.

#include <gtest/gtest.h>

#include <stdexcept>

#include "tests/fuzz/calls.h"
#include "tests/support/random.h"

namespace sluice::test {
namespace {

TEST(AnyCall, IsAccurateOrElseRefusedWithoutWriting) {
  constexpr int kSeeds = 2100;
  int refused = 0;
  for (int seed = 0; seed < kSeeds; ++seed) {
    Random random(seed);
    uint8_t bytes[128];
    for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random.Bits());
    try {
      refused += MakeCall(bytes, sizeof(bytes)) != SLUICE_OK;
    } catch (const std::exception& error) {
      FAIL() << "seed " << seed << ": " << error.what();
    }
  }
  EXPECT_NEAR(refused, kSeeds / 3.0, kSeeds / 10.0);
}

}  // namespace
}  // namespace sluice::test
