// The delta rule and Mamba-2's scan beside ggml's nodes, for 32 heads of 128 x 128.
//
// A prompt has one state. A token takes the next of many, so that its state comes from memory.

#include <ggml-cpp.h>
#include <ggml-cpu.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <list>
#include <regex>
#include <stdexcept>
#include <string>
#include <vector>

#include "bench/bench.h"
#include "bench/limits.h"
#include "bench/timer.h"
#include "tests/support/random.h"

namespace sluice::bench {
namespace {

constexpr int64_t kHeads = 32, kSize = 128, kState = kHeads * kSize * kSize;
constexpr int32_t kPoolRows = 256;  // 512 MiB

class Case {
 public:
  Case(bool is_scan, int64_t tokens, float* pool)
      : is_scan_(is_scan),
        tokens_(tokens),
        key_heads_(is_scan ? 1 : kHeads / 2),
        pool_(View(pool, kPoolRows, kState)),
        arena_(ggml_init({static_cast<size_t>(16 * (tokens * kHeads * kSize + kState) + (1 << 20)),
                          nullptr, false})),
        q_(Random({kSize, key_heads_, tokens}, 0, 0.088f)),
        k_(Random({kSize, key_heads_, tokens}, 0, 0.088f)),
        v_(Random({kSize, kHeads, tokens}, 0, 1)),
        g_(Random({1, kHeads, is_scan ? 1 : tokens}, -0.1f, 0.01f)),
        rates_(Random({1, kHeads, tokens}, 0.3f, 0.05f)),
        state_(Random({kSize, kSize, kHeads}, 0, 0.1f)) {
    ggml_context* c = arena_.get();
    ggml_tensor* rows = ggml_new_tensor_1d(c, GGML_TYPE_I32, 1);
    *static_cast<int32_t*>(rows->data) = 0;
    result_ = is_scan ? ggml_ssm_scan(c, state_, v_, ggml_reshape_2d(c, rates_, kHeads, tokens), g_,
                                      k_, q_, rows, 1)
                      : ggml_gated_delta_net(c, q_, k_, v_, g_, rates_, state_, 1);
    graph_ = ggml_new_graph(c);
    ggml_build_forward_expand(graph_, result_);
    static ggml_threadpool_params threads = ggml_threadpool_params_default(AllThreads().threads());
    static ggml_threadpool* team = ggml_threadpool_new(&threads);
    plan_ = ggml_graph_plan(graph_, threads.n_threads, team);
    work_.resize(plan_.work_size);
    plan_.work_data = work_.data();
    sluice.runs = {[this] { RunSluice(); }};
    ggml.runs = {[this] { RunGgml(); }};
  }

  std::string Name() const { return (is_scan_ ? "scan/" : "delta/") + std::to_string(tokens_); }
  double Operations() const {
    return (is_scan_ ? 4.0 : 6.0) * kState * static_cast<double>(tokens_);
  }

  Timer sluice, ggml;

 private:
  ggml_tensor* Random(std::array<int64_t, 3> ne, float mean, float spread) {
    ggml_tensor* t = ggml_new_tensor(arena_.get(), GGML_TYPE_F32, 3, ne.data());
    std::generate_n(static_cast<float*>(t->data), ggml_nelements(t),
                    [&] { return mean + spread * random_.Gaussian(); });
    return t;
  }

  static sluice_heads HeadsOf(const ggml_tensor* t) {
    return HeadsView(static_cast<float*>(t->data), t->ne[2], t->ne[1], t->ne[0]);
  }

  static int32_t NextRow() {
    static int32_t row = 0;
    return row = (row + 1) % kPoolRows;
  }

  void RunSluice() {
    const int32_t row = NextRow();
    const sluice_states states{&pool_, nullptr, nullptr, &row, &row, 1, 0, 0};
    const sluice_matrix rates = View(static_cast<float*>(rates_->data), tokens_, kHeads);
    const sluice_heads out = HeadsView(static_cast<float*>(result_->data), tokens_, kHeads, kSize);
    if (is_scan_) {
      AllThreads().SelectiveScan(states, HeadsOf(v_), rates,
                                 View(static_cast<float*>(g_->data), kHeads, 1), HeadsOf(k_),
                                 HeadsOf(q_), out);
    } else {
      AllThreads().DeltaRule(states, HeadsOf(q_), HeadsOf(k_), HeadsOf(v_), HeadsOf(g_), rates,
                             out);
    }
  }

  // The node alone, without the gather and the store that llama.cpp puts around it.
  void RunGgml() {
    state_->data = static_cast<float*>(pool_.data) + NextRow() * kState;
    if (ggml_graph_compute(graph_, &plan_) != GGML_STATUS_SUCCESS) {
      throw std::runtime_error("ggml failed");
    }
  }

  const bool is_scan_;
  const int64_t tokens_, key_heads_;
  const sluice_matrix pool_;
  test::Random random_{1};
  ggml_context_ptr arena_;
  ggml_tensor *q_, *k_, *v_, *g_, *rates_, *state_, *result_;
  ggml_cgraph* graph_;
  ggml_cplan plan_;
  std::vector<uint8_t> work_;
};

void Compare(const std::regex& wanted, int rounds) {
  const ggml_context_ptr memory(
      ggml_init({kPoolRows * kState * sizeof(float) + (1 << 20), nullptr, false}));
  ggml_tensor* pool = ggml_new_tensor_2d(memory.get(), GGML_TYPE_F32, kState, kPoolRows);
  std::fill_n(static_cast<float*>(pool->data), kPoolRows * kState, 0.1f);
  std::list<Case> cases;  // which never move, as their timers point into them
  for (const bool is_scan : {false, true}) {
    for (const int64_t tokens : {1, 4, 9, 12, 512, 5120}) {
      cases.emplace_back(is_scan, tokens, static_cast<float*>(pool->data));
      if (!std::regex_search(cases.back().Name(), wanted)) cases.pop_back();
    }
  }
  if (cases.empty()) throw std::invalid_argument("no case matches; one is delta/512");
  const Work copying = CopyMemory(256), reading = ReadMemory(1, true), adding = MultiplyAdds();
  Timer copy{{copying.run}}, read{{reading.run}}, peak{{adding.run}};
  for (int round = 0; round < rounds; ++round) {
    for (Timer* timer : {&copy, &read, &peak}) timer->Round();
    for (Case& each : cases) each.sluice.Round(), each.ggml.Round();
  }

  const double copied = 2 * copying.amount / copy.best, fastest = adding.amount / peak.best;
  const double bandwidth = std::max(copied, reading.amount / read.best);
  std::printf(
      "%s, %d threads. A copy moves %.1f GB/s, and reading %.1f; the peak is %.0f GFLOP/s.\n",
      AllThreads().backend(), AllThreads().threads(), copied / 1e9,
      reading.amount / read.best / 1e9, fastest / 1e9);
  std::printf("%-12s %10s %10s %12s %9s %8s\n", "kind/tokens", "Sluice, ms", "ggml, ms",
              "ggml/Sluice", "of memory", "of peak");
  for (const Case& each : cases) {
    const double time = each.sluice.best;
    std::printf("%-12s %10.3f %10.3f %12.2f %8.0f%% %7.0f%%\n", each.Name().c_str(), 1e3 * time,
                1e3 * each.ggml.best, each.ggml.best / time,
                100 * 2.0 * kState * sizeof(float) / time / bandwidth,
                100 * each.Operations() / time / fastest);
  }
}

}  // namespace
}  // namespace sluice::bench

int main(int argc, char** argv) try {
  const int rounds = argc > 2 ? std::atoi(argv[2]) : 5;
  if (argc > 3 || rounds < 1) throw std::invalid_argument("expected [REGEX [ROUNDS]]");
  sluice::bench::Compare(std::regex(argc > 1 ? argv[1] : ""), rounds);
} catch (const std::exception& error) {
  std::fprintf(stderr, "sluice_bench_recurrences: %s\n", error.what());
  return 1;
}
