// What weights and stacks allocate.

#include <optional>

#include "tests/memory/allocations.h"

namespace sluice::test {
namespace {

SLUICE_SUITE_OF(WeightsMemory, MemoryFixture);

TEST_P(WeightsMemory, PackingMakesOneCopyAndBorrowingNone) {
  const Values matrix = Zeros(1024, 1000);
  constexpr size_t kHandle = 1024;
  const size_t packed = BytesAllocatedBy([&] { Weights(context, matrix).backend(); });
  EXPECT_NEAR(packed, sizeof(float) * 1024 * 1000, kHandle);
  EXPECT_LT(BytesAllocatedBy([&] { Weights(context, matrix, nullptr, SLUICE_BORROW).backend(); }),
            kHandle);
}

TEST_P(WeightsMemory, PackedBlocksAreNoLargerThanInTheFile) {
  for (const BlockFormat& format : kBlockFormats) {
    const Values matrix(format.dtype, 576, 1536);
    const size_t packed = BytesAllocatedBy([&] { Weights(context, matrix).backend(); });
    EXPECT_NEAR(packed, 576 * matrix.RowBytes(), 1024) << format.name;
  }
}

TEST_P(WeightsMemory, ASliceCopiesNoWeightsAndIsTheLastToFreeThem) {
  const Values matrix = Zeros(256, 100);
  const int before = live;
  {
    const Weights slice = [&] {
      const Weights whole(context, matrix);
      EXPECT_LT(BytesAllocatedBy([&] { whole.Slice(32, 200).backend(); }), 1024u);
      return whole.Slice(0, 1);
    }();
    EXPECT_GT(live, before);
  }
  EXPECT_EQ(live, before);
}

// Qwen3-235B has 36,096 expert matrices, and Linux allows a process 65,530 mappings.
TEST_P(WeightsMemory, AStackIsOneAllocationOfItsOwnSize) {
  const auto expect = [&](const Values& matrix, int32_t count, sluice_storage storage) {
    const int before = live;
    std::optional<Stack> stack;
    const size_t bytes = BytesAllocatedBy([&] {  // each matrix starts a row after the last
      stack.emplace(context, matrix.Slice(0, matrix.rows() - count, 0, matrix.cols()), count,
                    matrix.RowBytes(), nullptr, storage);
    });
    EXPECT_EQ(live, before + 1);
    const int64_t copy = count * (matrix.rows() - count) * matrix.RowBytes();
    EXPECT_NEAR(bytes, storage == SLUICE_PACK ? copy : 0, 1024);
    stack.reset();
    EXPECT_EQ(live, before);
  };
  for (const sluice_storage storage : {SLUICE_PACK, SLUICE_BORROW}) {
    expect(Values(SLUICE_F16, 36'096 + 32, 2), 36'096, storage);
    expect(Values(SLUICE_Q4_K, 8 + 1024, 4096), 8, storage);  // of 2.25 MiB: just over a huge page
  }
}

}  // namespace
}  // namespace sluice::test
