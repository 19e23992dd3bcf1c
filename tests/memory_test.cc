// What the library allocates. This program replaces operator new to see that, so it stands apart
// from the other tests, which keep the sanitizers' own.

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <new>

#include "tests/fixture.h"

namespace {

std::atomic<size_t> allocated_bytes{0};
std::atomic<size_t> largest_allowed{SIZE_MAX};

void* Allocate(size_t bytes, std::align_val_t alignment = std::align_val_t{16}) noexcept {
  if (bytes > largest_allowed) return nullptr;
  allocated_bytes += bytes;
  void* memory = nullptr;
  return posix_memalign(&memory, static_cast<size_t>(alignment), bytes) == 0 ? memory : nullptr;
}

}  // namespace

void* operator new(size_t bytes) {
  void* memory = Allocate(bytes);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept { return Allocate(bytes); }
void* operator new(size_t bytes, std::align_val_t alignment,
                   const std::nothrow_t& /*tag*/) noexcept {
  return Allocate(bytes, alignment);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept {
  std::free(memory);
}
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { std::free(memory); }

namespace sluice::test {
namespace {

template <class Call>
size_t BytesAllocatedBy(const Call& call) {
  const size_t before = allocated_bytes;
  call();
  return allocated_bytes - before;
}

Values Zeros(int64_t rows, int64_t cols) {
  Values values(SLUICE_F32, rows, cols);
  std::memset(const_cast<float*>(values.floats()), 0, rows * cols * sizeof(float));
  return values;
}

class MemoryFixture : public OnEveryBackend {
  void SetUp() override { SLUICE_CPU_ONLY(); }
};

SLUICE_SUITE_OF(Memory, MemoryFixture);

// Scratch is taken in one piece before any work is done, so refusing it shows its size, at row
// counts that would take hours to run.
TEST_P(Memory, FfnScratchStaysUnder64MiBAtAnyNumberOfRows) {
  const Values matrix = Zeros(8192, 2048);
  const Weights up(context, matrix, nullptr, SLUICE_BORROW);
  const Weights down(context, View(matrix.floats(), 2048, 8192), nullptr, SLUICE_BORROW);
  for (const int32_t threads : {1, 2, 64, 256}) {
    for (const int64_t rows : {1, 264, 512, 100'000, 1 << 30}) {
      Context fresh(backend(), threads);
      const sluice_matrix x = View(matrix.floats() + int64_t{8192} * 2048, rows, 2048);
      largest_allowed = 0;
      const sluice_status status =
          sluice_ffn(fresh.get(), SLUICE_GELU, nullptr, up.get(), up.get(), down.get(), &x, &x);
      largest_allowed = SIZE_MAX;
      ASSERT_TRUE(Refused(status, "bytes for scratch", SLUICE_OUT_OF_MEMORY));
      const size_t bytes = std::stoull(sluice_last_error() + sizeof("sluice_ffn: cannot allocate"));
      EXPECT_LT(bytes, size_t{64} << 20) << rows << " rows, " << threads << " threads";
    }
  }
}

TEST_P(Memory, ScratchStopsGrowingWithTheRowsAndIsReused) {
  const Weights weights(context, Zeros(64, 64));
  const Values x = Zeros(50'000, 64);
  const auto run = [&](int64_t rows) {
    const sluice_matrix part = x.Slice(0, rows, 0, 64);
    return BytesAllocatedBy(
        [&] { context.Ffn(SLUICE_GELU, &weights, weights, weights, part, part); });
  };
  EXPECT_GT(run(264), 0u);
  for (const int64_t rows : {264, 1, 265, 50'000}) EXPECT_EQ(run(rows), 0u) << rows;
}

TEST_P(Memory, ElementwiseCallsAllocateNothing) {
  const Values x = Zeros(7, 50'001);
  EXPECT_EQ(BytesAllocatedBy([&] { context.Gate(SLUICE_GELU, x, x, x); }), 0u);
}

TEST_P(Memory, PackingMakesOneCopyAndBorrowingNone) {
  const Values matrix = Zeros(1024, 1000);
  constexpr size_t kHandle = 1024;
  const size_t packed = BytesAllocatedBy([&] { Weights(context, matrix).backend(); });
  EXPECT_NEAR(packed, sizeof(float) * 1024 * 1000, kHandle);
  EXPECT_LT(BytesAllocatedBy([&] { Weights(context, matrix, nullptr, SLUICE_BORROW).backend(); }),
            kHandle);
}

TEST_P(Memory, PackedBlocksAreNoLargerThanInTheFile) {
  for (const BlockFormat& format : kBlockFormats) {
    const Values matrix(format.dtype, 576, 1536);
    const size_t packed = BytesAllocatedBy([&] { Weights(context, matrix).backend(); });
    EXPECT_NEAR(packed, 576 * matrix.RowBytes(), 1024) << format.name;
  }
}

TEST_P(Memory, RunningOutWritesNothingAndLeavesTheContextUsable) {
  const Values x = Zeros(20, 20);
  const Values out(SLUICE_F32, 20, 20);
  const Weights weights(context, x);
  const sluice_matrix in = x;
  const sluice_matrix result = out;
  sluice_weights* created = nullptr;
  largest_allowed = 0;
  const sluice_status linear = sluice_linear(context.get(), weights.get(), &in, &result);
  const sluice_status create = sluice_weights_create(context.get(), &in, nullptr, &created);
  largest_allowed = SIZE_MAX;
  EXPECT_EQ(linear, SLUICE_OUT_OF_MEMORY);
  EXPECT_EQ(create, SLUICE_OUT_OF_MEMORY);
  EXPECT_TRUE(out.Untouched());
  context.Linear(weights, x, out);
  EXPECT_TRUE(SameBits(out, x));
}

}  // namespace
}  // namespace sluice::test
