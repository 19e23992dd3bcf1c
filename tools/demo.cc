// Runs a gated FFN of Gemma 2 2B's size on generated weights. tools/demo builds and runs it.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <exception>
#include <string>
#include <vector>

#include "sluice/sluice.hpp"
#include "tests/support/exact.h"
#include "tests/support/layer.h"

namespace sluice::test {
namespace {

constexpr int64_t kWidth = 2304;
constexpr int64_t kHidden = 9216;
constexpr int64_t kPromptRows = 512;
constexpr double kWeights = 3.0 * kWidth * kHidden;

// After one call to warm up.
template <class Call>
double MedianSeconds(int runs, const Call& call) {
  call();
  std::vector<double> seconds(runs);
  for (double& run : seconds) {
    const auto start = std::chrono::steady_clock::now();
    call();
    run = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::sort(seconds.begin(), seconds.end());
  return seconds[runs / 2];
}

int Main() {
  std::printf("Sluice %s\nBackends found:", sluice_version());
  for (const std::string& backend : Backends()) std::printf(" %s", backend.c_str());
  Context context;
  std::printf("\nChosen:         %s, %d threads\n", context.backend(), context.threads());
  std::printf("Layer:          gated Gelu FFN, %d -> %d -> %d, f32 (Gemma 2 2B's size)\n",
              int{kWidth}, int{kHidden}, int{kWidth});
  std::fflush(stdout);

  Random random(1);
  const Layer gate(random, SLUICE_F32, kHidden, kWidth);
  const Layer up(random, SLUICE_F32, kHidden, kWidth);
  const Layer down(random, SLUICE_F32, kWidth, kHidden);
  const Weights packed[] = {gate.Load(context), up.Load(context), down.Load(context)};
  const Values x = Values::Gaussian(random, SLUICE_F32, kPromptRows, kWidth);
  const Values y(SLUICE_F32, kPromptRows, kWidth);
  const auto run = [&](int64_t rows) {
    context.Ffn(SLUICE_GELU, &packed[0], packed[1], packed[2], x.Slice(0, rows, 0, kWidth),
                y.Slice(0, rows, 0, kWidth));
  };

  const double prefill = MedianSeconds(3, [&] { run(kPromptRows); });
  const double decode = MedianSeconds(31, [&] { run(1); });
  double error = 0;
  for (const int64_t row : {int64_t{0}, kPromptRows / 2, kPromptRows - 1}) {
    const auto gelu = [](double v) { return Exact(SLUICE_GELU, v); };
    error =
        std::max(error, Distance(RowOf(y, row), ExactFfn(gelu, &gate, up, down, RowOf(x, row))));
  }

  std::printf("Error:          %.2g against float64 (relative L2; the bound is %g)\n", error,
              kLayerBound);
  std::printf("Decode:         %.2f ms a token, %.1f GB/s of weights\n", decode * 1e3,
              kWeights * sizeof(float) / decode * 1e-9);
  std::printf("Prefill:        %.0f tokens a second at %d rows, %.0f GFLOP/s\n",
              kPromptRows / prefill, int{kPromptRows}, 2 * kWeights * kPromptRows / prefill * 1e-9);
  return error <= kLayerBound ? 0 : 1;
}

}  // namespace
}  // namespace sluice::test

int main() {
  try {
    return sluice::test::Main();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "\ndemo: %s\n", error.what());
    return 1;
  }
}
