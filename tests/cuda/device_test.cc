// Calls on CUDA memory. The main suite reaches the same kernels through host memory.

#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

#include "tests/cuda/fixture.h"

#ifdef SLUICE_EMULATED
#include "tests/emulator/emulator.h"
#endif

namespace sluice::test {
namespace {

using GpuValues = OnGpu;
using GpuLayers = OnGpu;

TEST_F(GpuValues, GiveTheSameBitsAtAnyAlignmentAndStride) {
  for (const sluice_dtype dtype : kFloatDtypes) {
    for (const int64_t cols : {1, 7, 8, 9, 64, 1031}) {
      const Values x = Values::Gaussian(random, dtype, 3, cols, 3);
      const Values up = Values::Gaussian(random, dtype, 3, cols);
      const Values plain(dtype, 3, cols), gated(dtype, 3, cols), soft(dtype, 3, cols);
      context.Activate(SLUICE_GELU, x, plain);
      context.Gate(SLUICE_SILU, x, up, gated, {2, 1});
      context.Softmax(x, soft);
      for (const auto& [offset, padding] : {std::pair{0, 0}, {1, 0}, {0, 3}, {4, 8}}) {
        const OnDevice device_x(x, offset, padding), device_up(up, padding, offset);
        const OnDevice out(dtype, 3, cols, offset, offset);
        context.Activate(SLUICE_GELU, device_x, out);
        EXPECT_TRUE(SameBits(Download(out), plain));
        context.Softmax(device_x, out);
        EXPECT_TRUE(SameBits(Download(out), soft));
        context.Gate(SLUICE_SILU, device_x, device_up, device_up, {2, 1});
        EXPECT_TRUE(SameBits(Download(device_up), gated));
      }
    }
  }
}

// A long, dense, aligned run has a kernel of its own, which leaves the end to the usual one.
TEST_F(GpuValues, GiveTheCpusBitsOnALongRow) {
  Context cpu("cpu");
  if (!HasFma(cpu.backend())) GTEST_SKIP() << "this CPU has no FMA";
  for (const sluice_dtype dtype : {SLUICE_F32, SLUICE_BF16}) {
    const Values x = Values::Gaussian(random, dtype, 1, (1 << 20) + 1003, 3);
    const Values expected(dtype, 1, x.cols());
    cpu.Activate(SLUICE_GELU, x, expected);
    cpu.Gate(SLUICE_SILU, x, expected, expected);
    const OnDevice device_x(x), out(dtype, 1, x.cols());
    context.Activate(SLUICE_GELU, device_x, out);
    context.Gate(SLUICE_SILU, device_x, out, out);
    EXPECT_TRUE(SameBits(Download(out), expected));
  }
}

TEST_F(GpuValues, TakeSoftmaxRangesFromCudaMemory) {
  Values ranges(SLUICE_F32, 2, 2);
  for (int i = 0; i < 4; ++i)
    ranges.SetBits(i / 2, i % 2, i == 1 ? 3 : i + 1);  // [1, 3) and [3, 4)
  const OnDevice device_ranges(ranges);
  const auto* begin = static_cast<const int32_t*>(device_ranges.Slice(0, 1, 0, 2).data);
  Values x(SLUICE_F32, 2, 5);
  for (int i = 0; i < 10; ++i) x.Set(i / 5, i % 5, 7);
  const OnDevice device_x(x);
  context.Softmax(device_x, device_x, {1, 0, begin, begin + 2});
  const Values out = Download(device_x);
  EXPECT_EQ(RowOf(out, 0), (Row{0, 0.5, 0.5, 0, 0}));
  EXPECT_EQ(RowOf(out, 1), (Row{0, 0, 0, 1, 0}));

  const sluice_softmax_options options{sizeof(options), 1, 0, nullptr,
                                       reinterpret_cast<const int32_t*>(ranges.floats())};
  const sluice_matrix m = device_x;
  EXPECT_TRUE(
      Refused(sluice_softmax(context.get(), &options, &m, &m), "end should be in CUDA memory"));
}

// These take up to 9 GiB. The emulator only maps it, and runs the blocks at the ends of each grid.
class GpuIndices : public OnGpu {
 protected:
  void SetUp() override {
    OnGpu::SetUp();
    if (IsSkipped()) return;
    size_t free = 0, total = 0;
    Cuda(cudaMemGetInfo(&free, &total));
    if (free < size_t{10} << 30) GTEST_SKIP() << "this GPU has too little memory";
  }
#ifdef SLUICE_EMULATED
  void TearDown() override { emulator::settings = {}; }
#endif
};

TEST_F(GpuIndices, ReachRowsBeyondFourGiB) {
  constexpr int64_t kApart = (int64_t{1} << 28) + 8;  // f32 elements, so row 4 is past 2^32 bytes
  const Values x = Values::Gaussian(random, SLUICE_F32, 5, 24);
  const OnDevice far(SLUICE_F32, 5, 80, 0, kApart);
  const sluice_matrix in = far.Slice(0, 5, 0, 24);
  const Layer layer(random, SLUICE_F32, 24, 24);
  const Weights weights = layer.Load(context);
  const std::function<void(const sluice_matrix&, const sluice_matrix&)> calls[] = {
      [&](auto& from, auto& to) { context.Softmax(from, to); },
      [&](auto& from, auto& to) { context.Gate(SLUICE_GELU, from, from, to); },
      [&](auto& from, auto& to) { context.Linear(weights, from, to); }};
  CopyMatrix(x, in);
  for (const auto& call : calls) {
    const Values expected(SLUICE_F32, 5, 24);
    call(x, expected);
    call(in, far.Slice(0, 5, 40, 24));
    EXPECT_TRUE(SameBits(Download(far.Slice(0, 5, 40, 24)), expected));
  }

  const Values many = Values::Gaussian(random, SLUICE_F32, 33, 24);
  for (const sluice_storage storage : {SLUICE_PACK, SLUICE_BORROW}) {
    const Values out(SLUICE_F32, 33, 5);
    context.Linear(Weights(context, in, nullptr, storage), many, out);
    Layer same(random, SLUICE_F32, 5, 24);
    Paste(x, same.matrix, 0, 0);
    EXPECT_TRUE(Accurate(out, many, std::cref(same)));
  }
}

TEST_F(GpuIndices, ReachElementsBeyondTwoToThe32) {
#ifdef SLUICE_EMULATED
  emulator::settings.only_outer_blocks = true;
#endif
  constexpr int64_t kCols = (int64_t{1} << 32) + 5003;
  const Values x = Values::Gaussian(random, SLUICE_BF16, 1, 100);
  const Values expected(SLUICE_BF16, 1, 100);
  context.Activate(SLUICE_GELU, x, expected);
  const OnDevice row(SLUICE_BF16, 1, kCols);
  CopyMatrix(x, row.Slice(0, 1, kCols - 100, 100));
  context.Activate(SLUICE_GELU, row, row);
  EXPECT_TRUE(SameBits(Download(row.Slice(0, 1, kCols - 100, 100)), expected));
}

TEST_F(GpuLayers, ReadBorrowedAndPackedCudaMemoryAtAnyAlignment) {
  for (const sluice_dtype dtype : kFloatDtypes) {
    const Layer layer(random, dtype, 37, 88, true);
    for (const auto& [offset, padding] : {std::pair{0, 0}, {1, 0}, {0, 3}}) {
      const OnDevice matrix(layer.matrix, offset, padding);
      for (const sluice_storage storage : {SLUICE_PACK, SLUICE_BORROW}) {
        const Weights weights(context, matrix, layer.bias.data(), storage);
        const Values original(dtype, 37, 88, 1);
        weights.Read(original);
        EXPECT_TRUE(SameBits(original, layer.matrix));
        for (const int64_t rows : {1, 3, 33}) {
          const Values x = Values::Gaussian(random, rows == 3 ? dtype : SLUICE_F32, rows, 88);
          const OnDevice out(SLUICE_F32, rows, 37, offset, padding);
          context.Linear(weights, OnDevice(x, padding, offset), out);
          EXPECT_TRUE(Accurate(Download(out), x, std::cref(layer)));
        }
      }
    }
  }
}

// Without this, a run "with cuBLASLt" could quietly test the same kernel as the run without.
TEST_F(GpuLayers, RunOnCublasLtOrSayWhyNot) {
  const char* setting = std::getenv("SLUICE_CUBLASLT");
  for (const sluice_dtype dtype : {SLUICE_F32, SLUICE_F16, SLUICE_BF16, SLUICE_Q4_0}) {
    for (const sluice_precision precision : {SLUICE_PRECISION_FULL, SLUICE_PRECISION_FAST}) {
      const Values x = Values::Gaussian(random, SLUICE_F32, 33, 96);
      context.Linear(Layer(random, dtype, 96, 96).Load(context, SLUICE_PACK, precision), x, x);
    }
  }
  if (setting != nullptr && std::string(setting) == "none") {
    ASSERT_NE(context.warning(), nullptr);
    EXPECT_EQ(std::string(context.warning()).find("cuBLASLt did not load"), 0u);
  } else {
    EXPECT_STREQ(context.warning(), nullptr);
  }
}

// On both sides of the point where streaming yields to cuBLASLt.
TEST_F(GpuLayers, HoldTheirBoundForAFewRowsOf16BitWeights) {
  const Function silu = [](double v) { return Exact(SLUICE_SILU, v); };
  for (const sluice_dtype dtype : {SLUICE_F16, SLUICE_BF16}) {
    const Layer gate(random, dtype, 150, 203, true), up(random, dtype, 150, 203, true);
    const Layer down(random, dtype, 71, 150, true);
    const auto load = [&](const Layer& layer) {
      return layer.Load(context, SLUICE_PACK, SLUICE_PRECISION_FAST);
    };
    const Weights gates = load(gate), ups = load(up), downs = load(down);
    for (const int64_t rows : {2, 4, 8, 9}) {
      const Values x = Values::Gaussian(random, rows == 8 ? SLUICE_F32 : dtype, rows, 203);
      const OnDevice out(SLUICE_F32, rows, 71);
      context.Ffn(SLUICE_SILU, &gates, ups, downs, OnDevice(x, 0, rows == 9 ? 5 : 0), out);
      const auto exact = [&](const Row& row) { return ExactFfn(silu, &gate, up, down, row); };
      EXPECT_TRUE(Accurate(Download(out), x, exact, kFastLayerBound)) << Name(dtype);
    }
  }
}

// cuBLASLt takes gate and up as one batch, whichever comes first in memory, and with no bias to add
// writes down's results itself.
TEST_F(GpuLayers, HoldTheirBoundWithGateAndUpInEitherOrder) {
  const Function silu = [](double v) { return Exact(SLUICE_SILU, v); };
  const Layer first(random, SLUICE_BF16, 96, 64, true), second(random, SLUICE_BF16, 96, 64, true);
  const Layer down(random, SLUICE_BF16, 72, 96);
  const auto load = [&](const Layer& layer) {
    return layer.Load(context, SLUICE_PACK, SLUICE_PRECISION_FAST);
  };
  const Weights firsts = load(first), seconds = load(second), downs = load(down);
  const Values x = Values::Gaussian(random, SLUICE_BF16, 33, 64);
  for (const bool swapped : {false, true}) {
    const Values wide(SLUICE_F32, 33, 72), narrow(SLUICE_BF16, 33, 72);
    for (const Values* out : {&wide, &narrow}) {
      context.Ffn(SLUICE_SILU, swapped ? &seconds : &firsts, swapped ? firsts : seconds, downs, x,
                  *out);
    }
    const auto exact = [&](const Row& row) {
      return ExactFfn(silu, swapped ? &second : &first, swapped ? first : second, down, row);
    };
    EXPECT_TRUE(Accurate(wide, x, exact, kFastLayerBound));
    EXPECT_TRUE(Accurate(
        narrow, wide, [](const Row& row) { return row; }, 0x1p-7));
  }
}

TEST_F(GpuLayers, LetXAndOutOverlap) {
  for (const int64_t rows : {1, 6, 40, 41}) {
    const Layer layer(random, SLUICE_F32, 50, 50, rows != 41);
    const Weights weights = layer.Load(context);
    const Values x = Values::Gaussian(random, SLUICE_F32, rows, 50);
    for (const auto& [row, col] : {std::pair{1, 3}, {0, 0}, {2, 9}}) {
      const OnDevice buffer(SLUICE_F32, rows + 2, 60);
      CopyMatrix(x, buffer.Slice(1, rows, 3, 50));
      context.Linear(weights, buffer.Slice(1, rows, 3, 50), buffer.Slice(row, rows, col, 50));
      EXPECT_TRUE(Accurate(Download(buffer.Slice(row, rows, col, 50)), x, std::cref(layer)));
    }
  }
}

TEST_F(GpuLayers, RefuseWhatTheyCannotRead) {
  const Values host = OneRow({1});
  const OnDevice device(host);
  sluice_matrix m = host;
  sluice_weights* created = nullptr;
  const sluice_weights_options borrow{sizeof(borrow), nullptr, SLUICE_BORROW, 0, 0, 0, nullptr};
  EXPECT_TRUE(Refused(sluice_weights_create(context.get(), &m, &borrow, &created),
                      "cannot borrow host memory", SLUICE_UNSUPPORTED));
  m.memory = SLUICE_CUDA;
  EXPECT_TRUE(Refused(sluice_activate(context.get(), 0, &m, &m), "x should be in CUDA memory"));
  m = device;
  const Weights borrowed(context, device, nullptr, SLUICE_BORROW);
  EXPECT_TRUE(Refused(sluice_linear(context.get(), borrowed.get(), &m, &m), "weights borrows"));
}

}  // namespace
}  // namespace sluice::test
