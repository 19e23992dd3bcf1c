// What only the emulator can arrange or observe: failures, counts, and several devices.

#include <cstdlib>
#include <optional>
#include <string>
#include <vector>

#include "tests/cuda/fixture.h"
#include "tests/emulator/emulator.h"

namespace sluice::test {
namespace {

using emulator::counts;
using emulator::settings;

class Emulated : public OnGpu {
 protected:
  void TearDown() override {
    settings = {};
    OnGpu::TearDown();
  }

  // The status of an FFN through the C interface.
  static sluice_status Ffn(Context& on, const Weights& w, const sluice_matrix& x,
                           const sluice_matrix& out) {
    return sluice_ffn(on.get(), SLUICE_GELU, nullptr, w.get(), w.get(), w.get(), &x, &out);
  }

  const Layer layer{random, SLUICE_BF16, 40, 40, true};
};

// These need a process in which nothing has happened yet.
template <class Check>
void InNewProcess(const Check& check) {
  testing::FLAGS_gtest_death_test_style = "threadsafe";
  EXPECT_EXIT((check(), std::_Exit(testing::Test::HasFailure())), testing::ExitedWithCode(0), "");
}

TEST(EmulatedStart, AutoDoesNotTrustAGpuThatAnswersWrongly) {
  InNewProcess([] {
    settings.kernels_do_nothing = true;
    Context context("auto", 1, -1);
    EXPECT_STREQ(Weights(context, OneRow({1})).backend(), context.backend());
    EXPECT_NE(std::string(context.warning()).find("weights stay on the CPU"), std::string::npos);
    const OnDevice x(OneRow({1}));
    const sluice_matrix m = x;
    EXPECT_TRUE(Refused(sluice_activate(context.get(), SLUICE_GELU, &m, &m),
                        "cuda:0 gave a wrong answer", SLUICE_DEVICE_ERROR));
  });
}

// The trial makes a backend of its own, loads cuBLASLt, and destroys both.
TEST(EmulatedStart, AutosTrialLeavesACaptureIntact) {
  InNewProcess([] {
    const OnDevice x(OneRow({1}));
    cudaStream_t stream = nullptr;
    cudaGraph_t graph = nullptr;
    Cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    Cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    Context context("auto");
    context.SetStream(stream);
    context.Activate(SLUICE_GELU, x, x);
    EXPECT_GT(counts.blas_calls, 0);
    EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
  });
}

TEST(EmulatedStart, AutoLeavesCudaAloneUntilItIsNeeded) {
  counts.started = false;
  Context context("auto");
  const Values x = OneRow({1});
  context.SetStream(&context);
  context.Linear(Weights(context, x), x, x);
  EXPECT_FALSE(counts.started);
}

TEST_F(Emulated, ListsOnlyGpusThatHaveAKernelImage) {
  const std::vector<std::string> names = Backends();
  EXPECT_EQ(names[0] + " " + names[1], "cuda:0 cuda:1");
  EXPECT_FALSE(IsGpu(names[2]));
  const sluice_context_options options{sizeof(options), "CUDA:2", 0, 0, nullptr, nullptr};
  sluice_context* created = nullptr;
  EXPECT_TRUE(
      Refused(sluice_context_create(&options, &created), "no kernel image", SLUICE_UNAVAILABLE));
}

TEST_F(Emulated, LeavesTheCurrentDeviceAsItWas) {
  cudaSetDevice(2);
  {
    Context other("cuda:1");
    const Values x = Values::Gaussian(random, SLUICE_F32, 33, 40);
    const Weights weights = layer.Load(other);
    EXPECT_EQ(Ffn(other, weights, x, x), SLUICE_OK);
    weights.Read(Values(SLUICE_BF16, 40, 40));
    settings.device_bytes = 0;
    EXPECT_THROW(layer.Load(other), Error);
  }
  int device = -1;
  cudaGetDevice(&device);
  EXPECT_EQ(device, 2);
  cudaSetDevice(0);
}

TEST_F(Emulated, KeepsAContextToOneGpu) {
  const OnDevice here(OneRow({1}));
  cudaSetDevice(1);
  const OnDevice there(OneRow({1}));
  Context automatic("auto");
  automatic.Activate(SLUICE_GELU, there, there);
  cudaDeviceSynchronize();
  cudaSetDevice(0);
  const sluice_matrix a = here, b = there;
  EXPECT_TRUE(Refused(sluice_activate(automatic.get(), 0, &a, &a),
                      "x is on cuda:0, but this context's one GPU is cuda:1"));
  EXPECT_TRUE(Refused(sluice_activate(context.get(), 0, &a, &b), "out is on cuda:1"));
}

TEST_F(Emulated, NeitherWaitsNorAllocatesForCudaMemoryAfterOneCall) {
  const Weights weights = layer.Load(context);
  for (const int64_t rows : {1, 33}) {
    const OnDevice x(Values::Gaussian(random, SLUICE_F32, rows, 40));
    const auto calls = [&] {
      context.Activate(SLUICE_GELU, x, x);
      context.Softmax(x, x);
      context.Linear(weights, x, x);
      context.Ffn(SLUICE_GELU, &weights, weights, weights, x, x);
    };
    const int waits = counts.waits;
    calls();
    const int allocations = counts.allocations;
    calls();
    EXPECT_EQ(counts.allocations, allocations);
    EXPECT_EQ(counts.waits, waits);
  }
}

TEST_F(Emulated, LaunchesNothingForNoRowsAndTwoKernelsForOne) {
  const Weights weights = layer.Load(context);
  const OnDevice x(Values::Gaussian(random, SLUICE_F32, 1, 40));
  sluice_matrix none = x;
  none.rows = 0;
  const int launches = counts.launches;
  context.Activate(SLUICE_GELU, none, none);
  context.Softmax(none, none);
  EXPECT_EQ(Ffn(context, weights, none, none), SLUICE_OK);
  EXPECT_EQ(counts.launches, launches);
  EXPECT_EQ(Ffn(context, weights, x, x), SLUICE_OK);
  EXPECT_EQ(counts.launches, launches + 2);
}

TEST_F(Emulated, UsesCublasLtForManyRowsAndItsOwnKernelIfThatDeclines) {
  const Weights weights = layer.Load(context);
  const Values x = Values::Gaussian(random, SLUICE_F32, 33, 40);
  for (const bool declines : {false, true}) {
    settings.blas_declines = declines;
    const int calls = counts.blas_calls;
    const Values out(SLUICE_F32, 33, 40);
    Context fresh("cuda");
    fresh.Linear(weights, x, out);
    EXPECT_STREQ(fresh.warning(),
                 declines
                     ? "cuBLASLt has no kernel for 33 rows of 40 inputs and 40 outputs, so that "
                       "product runs far slower. Rows that start on 16-byte boundaries suit it best"
                     : nullptr);
    EXPECT_EQ(counts.blas_calls - calls, declines ? 0 : 1);
    EXPECT_TRUE(Accurate(out, x, std::cref(layer)));
  }
}

TEST_F(Emulated, KeepsBlockWeightsAtTheirSizeInTheFile) {
  for (const BlockFormat& format : kBlockFormats) {
    const Values matrix(format.dtype, 32, 3 * format.values);
    size_t before = 0, after = 0, total = 0;
    cudaMemGetInfo(&before, &total);
    const Weights weights(context, matrix);
    cudaMemGetInfo(&after, &total);
    EXPECT_EQ(before - after, size_t{32} * matrix.RowBytes()) << format.name;
  }
}

TEST_F(Emulated, DecodesSlabsForCublasLtUnlessItHasWgmma) {
  const Layer blocks(random, SLUICE_Q4_0, 40, 64);
  const Values x = Values::Gaussian(random, SLUICE_F32, 33, 64);
  for (const int architecture : {80, 90}) {
    settings.architecture = architecture;
    Context fresh("cuda");
    const int calls = counts.blas_calls;
    const Values out(SLUICE_F32, 33, 40);
    fresh.Linear(blocks.Load(fresh, SLUICE_PACK, SLUICE_PRECISION_FAST), x, out);
    EXPECT_EQ(counts.blas_calls - calls, architecture == 90 ? 0 : 1);
    EXPECT_TRUE(Accurate(out, x, std::cref(blocks), kFastLayerBound));
  }
}

TEST_F(Emulated, OverlapsOnePiecesCopiesWithAnothersKernel) {
  settings.kernels_do_nothing = true;
  counts.most_busy_streams = 0;
  const Values x(SLUICE_F32, 1, 5 << 20);
  context.Activate(SLUICE_GELU, x, x);
  EXPECT_EQ(counts.most_busy_streams, 2);
}

TEST_F(Emulated, SurvivesTheFailureOfAnyAllocation) {
  const Values x = Values::Gaussian(random, SLUICE_F32, 33, 40);
  const int live = counts.live_allocations;
  int failures = 0;
  for (bool failed = true; failed; failures += failed) {
    Context fresh("cuda");
    const Values out(SLUICE_F32, 33, 40);
    const auto call = [&] { fresh.Linear(layer.Load(fresh), x, out); };
    settings.allocations_until_failure = failures;
    try {
      call();
      failed = false;
      EXPECT_GE(settings.allocations_until_failure, 0) << "a failure went unreported";
    } catch (const Error& error) {
      EXPECT_TRUE(Refused(error.status(), "out of memory", SLUICE_OUT_OF_MEMORY));
      EXPECT_TRUE(out.Untouched());
      call();
    }
    EXPECT_TRUE(Accurate(out, x, std::cref(layer)));
  }
  EXPECT_GE(failures, 5);
  EXPECT_EQ(counts.live_allocations, live);
}

TEST_F(Emulated, ReportsAFailedKernelWithCudasText) {
  const Values large(SLUICE_F32, 1, 3 << 20);
  const sluice_matrix m = large;
  settings.kernels_do_nothing = true;
  settings.launches_until_failure = 0;
  EXPECT_TRUE(Refused(sluice_activate(context.get(), 0, &m, &m), "unspecified launch failure",
                      SLUICE_DEVICE_ERROR));
  settings = {};
  const Values x = OneRow({-1, 2});
  context.Activate(SLUICE_RELU, x, x);
  EXPECT_TRUE(SameBits(x, OneRow({0, 2})));
}

TEST_F(Emulated, AutoUsesTheCpuWhenTheGpuIsFullAndCudaRefuses) {
  Context automatic("auto", 1, -1);
  EXPECT_STREQ(layer.Load(automatic).backend(), "cuda:0");
  settings.allocations_until_failure = 0;
  EXPECT_STREQ(layer.Load(automatic).backend(), automatic.backend());
  settings.device_bytes = 1 << 20;  // room for the weights, but not for running them
  EXPECT_STREQ(layer.Load(automatic).backend(), automatic.backend());
  settings.device_bytes = 0;
  sluice_weights* created = nullptr;
  const sluice_matrix m = layer.matrix;
  EXPECT_TRUE(Refused(sluice_weights_create(context.get(), &m, nullptr, &created),
                      "GPU memory for packed weights", SLUICE_OUT_OF_MEMORY));
}

}  // namespace
}  // namespace sluice::test
