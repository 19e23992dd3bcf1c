// Block formats in CUDA memory, through each kernel that reads them.

#include <cstring>
#include <functional>
#include <tuple>
#include <utility>
#include <vector>

#include "tests/cuda/fixture.h"

namespace sluice::test {
namespace {

using GpuBlocks = OnGpu;

// A precision, and a number of rows, for each kernel that a layer may take.
constexpr std::pair<sluice_precision, int64_t> kKernels[] = {
    {SLUICE_PRECISION_FULL, 1}, {SLUICE_PRECISION_FULL, 3}, {SLUICE_PRECISION_FULL, 33},
    {SLUICE_PRECISION_FAST, 1}, {SLUICE_PRECISION_FAST, 3}, {SLUICE_PRECISION_FAST, 33}};

double Bound(sluice_precision precision) {
  return precision == SLUICE_PRECISION_FAST ? kInt8LayerBound : kLayerBound;
}

// Packed and borrowed weights differ only in how they reach the registers. The allocation ends
// where the matrix does, and each offset and padding skews the rows in another way.
TEST_F(GpuBlocks, GiveTheSameBitsPackedOrBorrowedAtAnyAlignment) {
  for (const BlockFormat& format : kBlockFormats) {
    const int64_t inputs = format.values == 32 ? 352 : 512;
    const Layer layer(random, format.dtype, 19, inputs, true);
    for (const auto& [precision, rows] : kKernels) {
      SCOPED_TRACE(testing::Message() << format.name << ", " << precision << ", " << rows);
      const Values x = Values::Gaussian(random, SLUICE_BF16, rows, inputs);
      const Values expected(SLUICE_F32, rows, 19);
      context.Linear(layer.Load(context, SLUICE_PACK, precision), x, expected);
      EXPECT_TRUE(Accurate(expected, x, std::cref(layer), Bound(precision)));
      for (const auto& [offset, padding] : {std::pair{0, 0}, {1, 0}, {5, 3}}) {
        const OnDevice matrix(layer.matrix, offset, padding),
            out(SLUICE_F32, rows, 19, offset, padding);
        const Weights weights(context, matrix, layer.bias.data(), SLUICE_BORROW, precision);
        context.Linear(weights, OnDevice(x, padding, offset), out);
        EXPECT_TRUE(SameBits(Download(out), expected)) << "at " << offset;
      }
    }
  }
}

TEST_F(GpuBlocks, AreTakenFromCudaMemoryAtAnyAlignment) {
  for (const BlockFormat& format : kBlockFormats) {
    const int64_t inputs = format.values == 32 ? 352 : 512;
    const Layer layer(random, format.dtype, 19, inputs);
    const Values x = Values::Gaussian(random, SLUICE_F32, 1, inputs);
    for (const auto& [offset, padding] : {std::pair{0, 0}, {1, 0}, {5, 3}}) {
      SCOPED_TRACE(testing::Message() << format.name << " at " << offset);
      const OnDevice matrix(layer.matrix, offset, padding);
      for (const sluice_storage storage : {SLUICE_PACK, SLUICE_BORROW}) {
        const Weights weights(context, matrix, nullptr, storage);
        const Values out(SLUICE_F32, 1, 19), original(format.dtype, 19, inputs);
        context.Linear(weights, x, out);
        EXPECT_TRUE(Accurate(out, x, std::cref(layer)));
        weights.Read(original);
        EXPECT_EQ(std::memcmp(original.Row(0), layer.matrix.Row(0), 19 * original.RowBytes()), 0);
      }
    }
  }
}

// A row that ends within a strip is loaded with what follows it: here, scales that are NaN.
TEST_F(GpuBlocks, IgnoreWhatFollowsABorrowedRow) {
  for (const BlockFormat& format : kBlockFormats) {
    if (format.values != 32) continue;
    const Layer layer(random, format.dtype, 19, 96);
    const Values wider(format.dtype, 19, 256);
    for (int row = 0; row < 19; ++row) {
      std::memset(wider.Row(row), 0xFF, wider.RowBytes());
      std::memcpy(wider.Row(row), layer.matrix.Row(row), layer.matrix.RowBytes());
    }
    const OnDevice matrix(wider);
    for (const auto& [precision, rows] : kKernels) {
      const Weights weights(context, matrix.Slice(0, 19, 0, 96), nullptr, SLUICE_BORROW, precision);
      const Values x = Values::Gaussian(random, SLUICE_F32, rows, 96), out(SLUICE_F32, rows, 19);
      context.Linear(weights, x, out);
      EXPECT_TRUE(Accurate(out, x, std::cref(layer), Bound(precision))) << format.name;
    }
  }
}

// With more strips than a block has warps, each kernel for a few rows is launched at its largest,
// and its warps go round their loop again. So does the ring of the wgmma kernel.
TEST_F(GpuBlocks, HoldTheirBoundOnLongRows) {
  for (const BlockFormat& format : kBlockFormats) {
    const int64_t inputs = 32 * 256 + format.values;
    const Layer layer(random, format.dtype, 19, inputs);
    for (const auto& [precision, rows] : kKernels) {
      const Values x = Values::Gaussian(random, SLUICE_F32, rows, inputs),
                   out(SLUICE_F32, rows, 19);
      context.Linear(layer.Load(context, SLUICE_PACK, precision), x, out);
      EXPECT_TRUE(Accurate(out, x, std::cref(layer), Bound(precision)))
          << format.name << ", " << precision << ", " << rows;
    }
  }
}

// On Hopper, each 64 rows up to 256 take another path, and few tiles have their inputs split. Other
// GPUs cut the last of these into slabs.
TEST_F(GpuBlocks, HoldTheirBoundAtEveryEdgeOfATileOrASlab) {
  for (const auto& [rows, outputs, inputs] :
       {std::tuple{65, 129, 32}, {129, 41, 800}, {193, 40, 64}, {321, 131, 96}, {33, 40, 4384}}) {
    const Layer layer(random, SLUICE_Q5_0, outputs, inputs, true);
    const Values x = Values::Gaussian(random, SLUICE_F32, rows, inputs);
    const OnDevice out(SLUICE_F32, rows, outputs);
    context.Linear(layer.Load(context, SLUICE_PACK, SLUICE_PRECISION_FAST), OnDevice(x), out);
    EXPECT_TRUE(Accurate(Download(out), x, std::cref(layer), kFastLayerBound));
  }
}

TEST_F(GpuBlocks, ConvertInCudaMemoryAsOnTheCpuAtAnyAlignment) {
  Context cpu("cpu");
  std::vector<std::pair<sluice_dtype, sluice_dtype>> conversions = {{SLUICE_F16, SLUICE_Q4_0},
                                                                    {SLUICE_F32, SLUICE_Q8_0}};
  for (const BlockFormat& format : kBlockFormats) {
    conversions.emplace_back(format.dtype, kFloatDtypes[conversions.size() % 3]);
  }
  for (const auto& [from, to] : conversions) {
    const Values x = Values::Gaussian(random, from, 3, 768);
    const Values expected(to, 3, 768);
    cpu.Convert(x, expected);
    for (const auto& [offset, padding] : {std::pair{0, 0}, {1, 0}, {0, 3}}) {
      const OnDevice out(to, 3, 768, padding, offset);
      context.Convert(OnDevice(x, offset, padding), out);
      EXPECT_EQ(std::memcmp(Download(out).Row(0), expected.Row(0), 3 * expected.RowBytes()), 0)
          << Name(from) << " at " << offset;
    }
  }
}

}  // namespace
}  // namespace sluice::test
