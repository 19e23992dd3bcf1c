// "auto" with a GPU, and host memory that is carried to one in pieces.

#include <cstring>
#include <functional>
#include <optional>
#include <vector>

#include "tests/cuda/fixture.h"

namespace sluice::test {
namespace {

using GpuAuto = OnGpu;
using GpuPieces = OnGpu;

TEST_F(GpuAuto, FollowsTheData) {
  Context automatic("auto");
  const Values host = OneRow({-1, 2});
  const OnDevice device(host);
  automatic.Activate(SLUICE_RELU2, device, device);
  EXPECT_TRUE(SameBits(Download(device), OneRow({0, 4})));
  EXPECT_FALSE(IsGpu(automatic.backend()));
  EXPECT_STREQ(Weights(automatic, host).backend(), automatic.backend());
  EXPECT_STREQ(Weights(automatic, device).backend(), context.backend());
}

TEST_F(GpuAuto, OffloadsWhileItsBudgetLasts) {
  const Values half_mib(SLUICE_F32, 256, 512);
  Context automatic("auto", 0, 1);
  EXPECT_FALSE(IsGpu(Weights(automatic, half_mib, nullptr, SLUICE_BORROW).backend()));
  // Blocks count at their own size: 1,820 rows of these are just under 1 MiB.
  EXPECT_TRUE(IsGpu(Weights(automatic, Values(SLUICE_Q4_0, 1820, 1024)).backend()));
  EXPECT_FALSE(IsGpu(Weights(automatic, Values(SLUICE_Q4_0, 1821, 1024)).backend()));
  std::optional<Weights> first(std::in_place, automatic, half_mib);
  const Weights second(automatic, half_mib);
  EXPECT_TRUE(IsGpu(first->backend()) && IsGpu(second.backend()));
  EXPECT_FALSE(IsGpu(Weights(automatic, half_mib).backend()));
  first.reset();
  EXPECT_TRUE(IsGpu(Weights(automatic, half_mib).backend()));
}

TEST_F(GpuAuto, OffloadsEveryBlockFormat) {
  Context automatic("auto", 0, 1);
  const Values x = Values::Gaussian(random, SLUICE_F32, 1, 256), out(SLUICE_F32, 1, 20);
  for (const BlockFormat& format : kBlockFormats) {
    const Layer layer(random, format.dtype, 20, 256);
    const Weights weights = layer.Load(automatic);
    EXPECT_TRUE(IsGpu(weights.backend())) << format.name;
    automatic.Linear(weights, x, out);
    EXPECT_TRUE(Accurate(out, x, std::cref(layer))) << format.name;
  }
}

TEST_F(GpuAuto, RunsAnFfnWhereverItsWeightsAndTokensAre) {
  const Layer gate(random, SLUICE_F16, 30, 20, true);
  const Layer up(random, SLUICE_F16, 30, 20);
  const Layer down(random, SLUICE_F32, 20, 30, true);
  const Function silu = [](double v) { return Exact(SLUICE_SILU, v); };
  Context cpu("cpu"), automatic("auto");
  for (int places = 0; places < 8; ++places) {
    const auto on = [&](int bit) -> Context& { return (places & bit) != 0 ? context : cpu; };
    const Weights gates = gate.Load(on(1)), ups = up.Load(on(2)), downs = down.Load(on(4));
    for (const int64_t rows : {2, 300}) {
      const bool gated = rows == 2 || places % 3 != 0;
      const GateOptions gating = gated ? GateOptions{2, 1} : GateOptions{};
      const auto exact = [&](const Row& x) {
        return ExactFfn(silu, gated ? &gate : nullptr, up, down, x, gating);
      };
      const auto run = [&](const sluice_matrix& x, const sluice_matrix& out) {
        automatic.Ffn(SLUICE_SILU, gated ? &gates : nullptr, ups, downs, x, out, gating);
      };
      const Values x = Values::Gaussian(random, SLUICE_F32, rows, 20);
      Values shifted(SLUICE_F32, rows + 1, 20);
      Paste(x, shifted, 0, 0);
      run(shifted.Slice(0, rows, 0, 20), shifted.Slice(1, rows, 0, 20));
      EXPECT_TRUE(Accurate(Crop(shifted, 1, rows, 0, 20), x, exact)) << places;
      const OnDevice device(x);
      run(device, device);
      EXPECT_TRUE(Accurate(Download(device), x, exact)) << places;
    }
  }
}

// A piece is 4 MiB, and there are two lanes.
TEST_F(GpuPieces, CoverLongRowsAndManyRows) {
  Context cpu("cpu");
  for (const auto& [rows, cols] : {std::pair{2, 1'100'003}, {2'500, 1'001}}) {
    const Values x = Values::Gaussian(random, SLUICE_F32, rows, cols, 1, 1);
    const Values expected(SLUICE_F32, rows, cols);
    cpu.Gate(SLUICE_RELU, x, x, expected);
    context.Gate(SLUICE_RELU, x, x, x);
    EXPECT_TRUE(SameBits(x, expected));
    EXPECT_TRUE(x.PaddingUntouched());
  }
}

// Packing goes 16 MiB at a time, and a piece of a conversion ends on a whole block.
TEST_F(GpuPieces, CoverLargeBlockMatrices) {
#ifdef SLUICE_EMULATED
  GTEST_SKIP() << "this has too many threads to emulate";
#endif
  const Values matrix = Values::Gaussian(random, SLUICE_Q6_K, 5003, 4352);
  const Values read(SLUICE_Q6_K, 5003, 4352);
  Weights(context, matrix).Read(read);
  EXPECT_EQ(std::memcmp(read.Row(0), matrix.Row(0), read.rows() * read.RowBytes()), 0);
  const Values expected(SLUICE_F16, 5003, 4352), actual(SLUICE_F16, 5003, 4352);
  Context("cpu").Convert(matrix, expected);
  context.Convert(matrix, actual);
  EXPECT_TRUE(SameBits(actual, expected));

  // At full precision, this is cut into slabs both ways.
  const Values x = Values::Gaussian(random, SLUICE_F32, 33, 4352);
  const Values on_cpu(SLUICE_F32, 33, 5003), on_gpu(SLUICE_F32, 33, 5003);
  Context cpu("cpu");
  cpu.Linear(Weights(cpu, matrix), x, on_cpu);
  context.Linear(Weights(context, matrix), x, on_gpu);
  EXPECT_TRUE(Accurate(on_gpu, on_cpu, [](const Row& row) { return row; }));
}

TEST_F(GpuPieces, KeepEachRowsSoftmaxRange) {
  constexpr int32_t kRows = 9, kCols = 1 << 18;
  std::vector<int32_t> begin, end;
  for (int32_t row = 0; row < kRows; ++row) {
    begin.push_back(1000 * row);
    end.push_back(1000 * row + 1);
  }
  const Values x = Values::Gaussian(random, SLUICE_F32, kRows, kCols);
  context.Softmax(x, x, {1, 0, begin.data(), end.data()});
  for (int32_t row = 0; row < kRows; ++row) EXPECT_EQ(x.Get(row, begin[row]), 1);
}

TEST_F(GpuPieces, ReadAllOfXBeforeOverwritingIt) {
  constexpr int64_t kRows = 12, kCols = 1 << 18;
  const Layer layer(random, SLUICE_F32, 16, kCols);
  const Values x = Values::Gaussian(random, SLUICE_F32, kRows, kCols);
  const Values buffer = x.As(SLUICE_F32);
  const sluice_matrix in_last_row = View(buffer.floats() + (kRows - 1) * kCols, kRows, 16, 16 * 4);
  context.Linear(layer.Load(context), buffer, in_last_row);
  EXPECT_TRUE(Accurate(Download(in_last_row), x, std::cref(layer)));
}

}  // namespace
}  // namespace sluice::test
