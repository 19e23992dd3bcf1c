// How evenly a call's work is shared, as cpu/threads/tally.h shows it. tools/schedule has a
// token's.

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "cpu/threads/tally.h"
#include "tests/stacks.h"

namespace sluice::test {
namespace {

constexpr int32_t kThreads = 16;

struct Loads final : cpu::Tally {
  void Add(size_t /*meeting*/, size_t owner, size_t values, const void* /*start*/) override {
    if (owner != kLeader) of_workers[owner] += static_cast<double>(values);
  }

  std::vector<double> of_workers = std::vector<double>(kThreads);
};

TEST(Sharing, OneHotExpertKeepsEveryThreadBusy) {
  auto options = Defaults<sluice_context_options>();
  options.backend = "cpu";
  options.threads = kThreads;
  options.parallel_for = [](void*, int32_t, sluice_task task, void* data) { task(data, 0); };
  Context context(options);
  Random random(1);
  const Stack stack = LayerStack(random, SLUICE_Q4_0, 128, 512, 512).Load(context);
  const Values x = Values::Gaussian(random, SLUICE_F32, 512, 512);
  const std::vector<int32_t> chosen(512, 77);
  Loads loads;
  cpu::active_tally = &loads;
  context.Experts(SLUICE_SILU, &stack, stack, stack, {1, chosen.data(), nullptr}, x, x);
  cpu::active_tally = nullptr;
  const std::vector<double>& work = loads.of_workers;
  EXPECT_LT(*std::max_element(work.begin(), work.end()) * kThreads,
            1.25 * std::accumulate(work.begin(), work.end(), 0.0));
}

}  // namespace
}  // namespace sluice::test
