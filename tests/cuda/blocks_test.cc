// Block formats in CUDA memory, through each kernel that reads them.

#include <cstring>
#include <functional>
#include <tuple>
#include <utility>

#include "tests/cuda/fixture.h"

namespace sluice::test {
namespace {

using GpuBlocks = OnGpu;

// Packed and borrowed weights differ only in how they reach the registers. The allocation ends
// where the matrix does, and each offset and padding skews the rows in another way.
TEST_F(GpuBlocks, GiveTheSameBitsPackedOrBorrowedAtAnyAlignment) {
  for (const BlockFormat& format : BlockFormatsOf("cuda")) {
    const int64_t inputs = format.values == 32 ? 352 : 512;
    const Layer layer(random, format.dtype, 19, inputs, true);
    for (const sluice_precision precision : {SLUICE_PRECISION_FULL, SLUICE_PRECISION_FAST}) {
      const Values x = Values::Gaussian(random, SLUICE_BF16,
                                        precision == SLUICE_PRECISION_FAST ? 33 : 2, inputs);
      const Values expected(SLUICE_F32, x.rows(), 19);
      context.Linear(layer.Load(context, SLUICE_PACK, precision), x, expected);
      EXPECT_TRUE(Accurate(expected, x, std::cref(layer),
                           precision == SLUICE_PRECISION_FAST ? kInt8LayerBound : kLayerBound));
      for (const auto& [offset, padding] : {std::pair{0, 0}, {1, 0}, {5, 3}}) {
        const OnDevice matrix(layer.matrix, offset, padding);
        for (const sluice_storage storage : {SLUICE_PACK, SLUICE_BORROW}) {
          const Weights weights(context, matrix, layer.bias.data(), storage, precision);
          const OnDevice out(SLUICE_F32, x.rows(), 19, offset, padding);
          context.Linear(weights, OnDevice(x, padding, offset), out);
          EXPECT_TRUE(SameBits(Download(out), expected)) << format.name << " at " << offset;
          const Values original(format.dtype, 19, inputs);
          weights.Read(original);
          EXPECT_EQ(std::memcmp(original.Row(0), layer.matrix.Row(0), 19 * original.RowBytes()), 0);
        }
      }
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
  for (const auto& [from, to] : {std::pair{SLUICE_Q6_K, SLUICE_BF16},
                                 {SLUICE_Q5_0, SLUICE_F32},
                                 {SLUICE_F16, SLUICE_Q4_0},
                                 {SLUICE_F32, SLUICE_Q8_0}}) {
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
