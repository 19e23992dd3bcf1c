// A host's own threads in place of OpenMP's. This program also runs under ThreadSanitizer, which
// cannot see through OpenMP, so every context here has a lent pool.

#include <pthread.h>
#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

#include <atomic>
#include <cstring>
#include <functional>
#include <stdexcept>
#include <thread>
#include <vector>

#include "tests/attention_problem.h"
#include "tests/fixture.h"
#include "tests/mixture.h"
#include "tests/support/transformer.h"

namespace sluice::test {
namespace {

struct Pool {
  Context Lend(const std::string& backend, int32_t threads) {
    return Context({sizeof(sluice_context_options), backend.c_str(), threads, 0, Run, this});
  }

  static void Run(void* self, int32_t count, sluice_task task, void* data) {
    Pool& pool = *static_cast<Pool*>(self);
    ++pool.calls;
    pool.last_count = count;
    std::vector<std::thread> threads;
    for (int32_t i = count - 1; i >= 0; --i) {
      pool.serial ? task(data, i) : void(threads.emplace_back(task, data, i));
    }
    for (std::thread& thread : threads) thread.join();
  }

  bool serial = false;
  int calls = 0;
  int32_t last_count = 0;
};

// A pool that does whatever its test says.
struct ScriptedPool {
  Context Lend(const std::string& backend) {
    const sluice_parallel_for run = [](void* self, int32_t /*count*/, sluice_task task,
                                       void* data) {
      static_cast<ScriptedPool*>(self)->script([=](int32_t index) { task(data, index); });
    };
    return Context({sizeof(sluice_context_options), backend.c_str(), 2, 0, run, this});
  }

  using Task = std::function<void(int32_t index)>;
  std::function<void(const Task&)> script;
};

// An activation that is large enough to go to the pool.
struct LargeCall {
  sluice_status On(const Context& context) const {
    const sluice_matrix from = x, to = out;
    return sluice_activate(context.get(), SLUICE_RELU, &from, &to);
  }
  bool Finished() const { return std::memcmp(out.Row(0), x.Row(0), x.RowBytes()) == 0; }

  const Values x = OneRow(std::vector<float>(1 << 20, 1));
  const Values out{SLUICE_F32, 1, 1 << 20};
};

class PoolFixture : public testing::TestWithParam<std::string> {
 protected:
  static const std::string& backend() { return GetParam(); }
  void SetUp() override { SLUICE_CPU_ONLY(); }

  struct Model {
    Weights gate, up, down;
  };

  Model Load(Context& context) const {
    return {gate_.Load(context, SLUICE_PACK, SLUICE_PRECISION_FAST),
            up_.Load(context, SLUICE_BORROW),
            down_.Load(context, SLUICE_BORROW, SLUICE_PRECISION_FAST)};
  }

  // Each kind of call that has threads, at a size that uses them.
  Values RunAll(Context& context, const Model& model) const {
    Values out(SLUICE_BF16, 280, 128);
    context.Ffn(SLUICE_GELU, &model.gate, model.up, model.down, x_, out);
    context.Ffn(SLUICE_SILU, &model.gate, model.up, model.down, x_.Slice(0, 2, 0, 128),
                out.Slice(0, 2, 0, 128));
    context.Gate(SLUICE_TANH, out, out, out);
    context.Softmax(out, out);
    return out;
  }

  Values Expected() const {
    Context alone(backend(), 1);
    return RunAll(alone, Load(alone));
  }

 private:
  Random random_{7};
  const Layer gate_{random_, SLUICE_Q4_0, 256, 128, true};
  const Layer up_{random_, SLUICE_F16, 256, 128};
  const Layer down_{random_, SLUICE_Q6_K, 128, 256};
  const Values x_ = Values::Gaussian(random_, SLUICE_F32, 280, 128);
};

SLUICE_SUITE_OF(LentPool, PoolFixture);

TEST_P(LentPool, RunsEveryCallAndGivesTheSameBits) {
  const Values expected = Expected();
  for (const bool serial : {false, true}) {
    Pool pool{serial};
    Context context = pool.Lend(backend(), 5);
    EXPECT_TRUE(SameBits(RunAll(context, Load(context)), expected));
    EXPECT_EQ(pool.calls, 4);
    EXPECT_EQ(pool.last_count, 5);
  }
}

// One query with one key head; many queries with their keys cut into chunks; and two passes.
TEST_P(LentPool, RunsAttentionInOneRegion) {
  Random random(1);
  Context alone(backend(), 1);
  for (const AttentionShape& shape :
       {AttentionShape{1, 2100, 1, 1}, {20, 800, 2, 1, 8}, {2100, 12, 1, 1, 8}}) {
    AttentionProblem p(random, shape, SLUICE_F16);
    p.SetMask([](int64_t query, int64_t key) { return (query + key) % 5 == 0 ? -INFINITY : 0; });
    Pool pool;
    Context context = pool.Lend(backend(), 5);
    EXPECT_TRUE(SameBits(p.Run(context).values, p.Run(alone).values));
    EXPECT_EQ(pool.calls, 1);
    EXPECT_EQ(pool.last_count, 5);
  }
}

// One token; uneven batches; and two row blocks, which a late worker must catch up with.
TEST_P(LentPool, RunsExpertsInOneRegionOnSixteenThreads) {
  Random random(1);
  Context alone(backend(), 1);
  ExpertSet experts(64, 100);
  experts.AddAssorted(alone, random);
  for (const auto& [tokens, per_token] : {std::pair{1, 12}, {40, 3}, {9, 1000}}) {
    Choices choices = Choices::Any(random, tokens, per_token, 5);
    for (size_t slot = 0; slot < choices.experts.size(); ++slot) {
      if (slot % 2 == 0) choices.experts[slot] = 0;
      if (slot % per_token >= 12) choices.experts[slot] = -1;
    }
    const Values x = Values::Gaussian(random, SLUICE_F32, tokens, 64);
    const Values expected = experts.Run(alone, choices, x);
    for (const bool serial : {false, true}) {
      Pool pool{serial};
      Context context = pool.Lend(backend(), 16);
      EXPECT_TRUE(SameBits(experts.Run(context, choices, x), expected));
      EXPECT_EQ(pool.calls, 1);
      EXPECT_EQ(pool.last_count, 16);
    }
  }
}

// DeepSeek's latent attention has 128 heads of 512 x 128.
TEST_P(LentPool, RunsAProductForEachHeadInOneRegionOnSixteenThreads) {
  Random random(1);
  Context alone(backend(), 1);
  const Values matrix = Values::Gaussian(random, SLUICE_Q8_0, 512 + 127, 128);
  const Stack stack(alone, matrix.Slice(0, 512, 0, 128), 128, matrix.RowBytes(), nullptr,
                    SLUICE_BORROW, SLUICE_PRECISION_FAST);
  for (const int64_t tokens : {1, 4}) {
    const HeadValues x{Values::Gaussian(random, SLUICE_F32, tokens * 128, 128), tokens, 128, false};
    const auto run = [&](Context& context) {
      HeadValues out{Values(SLUICE_F32, tokens * 128, 512), tokens, 128, false};
      context.Linear(stack, x, out);
      return std::move(out.values);
    };
    Pool pool;
    Context context = pool.Lend(backend(), 16);
    EXPECT_TRUE(SameBits(run(context), run(alone)));
    EXPECT_EQ(pool.calls, 1);
    EXPECT_EQ(pool.last_count, 16);
  }
}

TEST_P(LentPool, RunsAGroupInOneRegionOnSixteenThreads) {
  Random random(1);
  Context alone(backend(), 1);
  const Weights both =
      Layer(random, SLUICE_Q4_0, 96, 64, true).Load(alone, SLUICE_PACK, SLUICE_PRECISION_FAST);
  const Weights q = both.Slice(0, 64), k = both.Slice(64, 32);
  const Weights v = Layer(random, SLUICE_F16, 20, 64).Load(alone);
  const Values x = Values::Gaussian(random, SLUICE_F32, 270, 64);
  const auto run = [&](Context& context) {
    Values out(SLUICE_F32, 270, 116);
    context.LinearGroup(
        {&q, &k, &v}, x,
        {out.Slice(0, 270, 0, 64), out.Slice(0, 270, 64, 32), out.Slice(0, 270, 96, 20)});
    return out;
  };
  Pool pool;
  Context context = pool.Lend(backend(), 16);
  EXPECT_TRUE(SameBits(run(context), run(alone)));
  EXPECT_EQ(pool.calls, 1);
}

TEST_P(LentPool, PacksWeights) {
  Pool pool;
  Context context = pool.Lend(backend(), 3);
  Random random(1);
  const Values matrix = Values::Gaussian(random, SLUICE_F32, 600, 512);
  const Values out(SLUICE_F32, 600, 512);
  Weights(context, matrix).Read(out);
  EXPECT_EQ(pool.calls, 1);
  EXPECT_TRUE(SameBits(out, matrix));
}

TEST_P(LentPool, ServesManyThreadsThatShareWeights) {
  const Values expected = Expected();
  Context loader(backend(), 1);
  const Model model = Load(loader);
  std::vector<std::thread> hosts(3);
  for (std::thread& host : hosts) {
    host = std::thread([&] {
      Pool pool;
      Context context = pool.Lend(backend(), 2);
      EXPECT_TRUE(SameBits(RunAll(context, model), expected));
      EXPECT_TRUE(Refused(sluice_activate(context.get(), 0, nullptr, nullptr), "x is NULL"));
    });
  }
  for (std::thread& host : hosts) host.join();
}

#ifndef _WIN32
TEST_P(LentPool, IsLeftAloneAfterAForkButANewOneIsUsed) {
  const Values expected = Expected();
  Pool old{true}, fresh{true};
  Context inherited = old.Lend(backend(), 2);
  const pid_t child = fork();
  if (child == 0) {
    Context made = fresh.Lend(backend(), 2);
    const bool right = SameBits(RunAll(inherited, Load(inherited)), expected) &&
                       SameBits(RunAll(made, Load(made)), expected);
    const bool counts_true = inherited.threads() == 1 && made.threads() == 2;
    const auto warns_of_fork = [](const Context& context) {
      return context.warning() != nullptr && std::strstr(context.warning(), "fork") != nullptr;
    };
    const bool warned = warns_of_fork(inherited) && !warns_of_fork(made);
    _exit(right && warned && counts_true && old.calls == 0 && fresh.calls == 4 ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}
#endif

TEST_P(LentPool, MayThrowAnythingAndTheContextStillWorks) {
  ScriptedPool pool;
  const Context context = pool.Lend(backend());
  const LargeCall call;
  pool.script = [](auto& /*task*/) { throw std::runtime_error("the queue is full"); };
  EXPECT_TRUE(Refused(call.On(context), "the queue is full", SLUICE_DEVICE_ERROR));
  pool.script = [](auto& /*task*/) { throw 7; };
  EXPECT_TRUE(Refused(call.On(context), "not a std::exception", SLUICE_DEVICE_ERROR));
  pool.script = [](auto& /*task*/) { throw std::bad_alloc(); };
  EXPECT_TRUE(Refused(call.On(context), "out of memory", SLUICE_OUT_OF_MEMORY));
  EXPECT_TRUE(call.out.Untouched());

  pool.script = [](auto& task) { task(0), task(1); };
  EXPECT_EQ(call.On(context), SLUICE_OK);
  EXPECT_TRUE(call.Finished());
}

// SLUICE_OUT_OF_MEMORY would promise that nothing was written.
TEST_P(LentPool, ThatRunsOutOfMemoryAfterATaskIsNotARefusal) {
  ScriptedPool pool{[](auto& task) {
    task(0);
    throw std::bad_alloc();
  }};
  EXPECT_TRUE(Refused(LargeCall().On(pool.Lend(backend())), "bad_alloc", SLUICE_DEVICE_ERROR));
}

TEST_P(LentPool, MayThrowWhileATaskRuns) {
  for (int attempt = 0; attempt < 20; ++attempt) {
    const LargeCall call;
    std::thread thread;
    std::atomic<bool> about_to_start{false};
    ScriptedPool pool{[&](auto& task) {
      thread = std::thread([&, task] {
        about_to_start = true;
        task(0);
      });
      while (!about_to_start) std::this_thread::yield();
      throw std::runtime_error("no second thread");
    }};
    EXPECT_EQ(call.On(pool.Lend(backend())), SLUICE_DEVICE_ERROR);
    // The task either did the whole call before that returned, or never writes.
    const bool finished = call.Finished();
    thread.join();
    EXPECT_TRUE(finished || call.out.Untouched());
  }
}

TEST_P(LentPool, MayRunATaskLongAfterItThrew) {
  const LargeCall failed, next;
  ScriptedPool::Task queued;
  {
    ScriptedPool pool{[&](auto& task) {
      queued = task;
      throw std::runtime_error("the queue is full");
    }};
    const Context context = pool.Lend(backend());
    EXPECT_EQ(failed.On(context), SLUICE_DEVICE_ERROR);
    pool.script = [&](auto& task) {
      queued(0);
      EXPECT_TRUE(next.out.Untouched());
      task(0), task(1);
    };
    EXPECT_EQ(next.On(context), SLUICE_OK);
  }
  queued(1);
  EXPECT_TRUE(failed.out.Untouched());
  EXPECT_TRUE(next.Finished());
}

// pthread_cancel and pthread_exit unwind the stack, and abort the process if that is stopped.
// Only pthread_exit is noreturn, without which AddressSanitizer trips on the frames that it leaves.
TEST_P(LentPool, MayEndTheCallingThread) {
  const LargeCall call;
  ScriptedPool::Task queued;
  ScriptedPool pool{[&](auto& task) {
    queued = task;
    pthread_exit(&queued);
  }};
  const Context context = pool.Lend(backend());
  std::function<void()> body = [&] { call.On(context); };
  const auto start = [](void* function) -> void* {
    (*static_cast<std::function<void()>*>(function))();
    return nullptr;
  };
  pthread_t thread;
  void* result = nullptr;
  ASSERT_EQ(pthread_create(&thread, nullptr, start, &body), 0);
  ASSERT_EQ(pthread_join(thread, &result), 0);
  EXPECT_EQ(result, &queued);
  queued(0);
  EXPECT_TRUE(call.out.Untouched());
}

// With far more threads than cores, workers join late, and steal each other's tasks.
TEST_P(LentPool, ReplaysWholeTokensInOneRegionEachOn64Threads) {
  Context alone(backend(), 1);
  for (const int experts : {0, 8}) {
    const TransformerShape shape{2, 256, 4, 2, 64, 256, experts, experts / 4, 320};
    for (const bool serial : {false, true}) {
      Pool pool{serial};
      Context context = pool.Lend(backend(), 64);
      Transformer expected(alone, shape, 600), model(context, shape, 600);
      const Recording token = context.Record([&] { model.Token(context); });
      pool.calls = 0;
      for (const int position : {0, 40, 599}) {
        expected.SetInput(position % 320, position);
        expected.Token(alone);
        model.SetInput(position % 320, position);
        context.Replay(token);
        EXPECT_EQ(model.logits, expected.logits);
      }
      EXPECT_EQ(pool.calls, 3);
    }
  }
}

TEST_P(LentPool, RunsEachOfAHostsTasksOnceAndItsPhasesInOrder) {
  Pool pool;
  Context context = pool.Lend(backend(), 64);
  std::vector<int> runs(1000);
  const sluice_task count = [](void* all, int32_t i) { ++static_cast<int*>(all)[i]; };
  const std::vector<int32_t> counts{1000, 1, 3, 64, 65, 1, 1, 999};
  const Recording phases = context.Record([&] {
    for (const int32_t tasks : counts) context.RunTasks(tasks, count, runs.data());
  });
  for (int replay = 0; replay < 5; ++replay) context.Replay(phases);
  for (int32_t i = 0; i < 1000; ++i) {
    ASSERT_EQ(runs[i],
              5 * std::count_if(counts.begin(), counts.end(), [&](int32_t n) { return i < n; }));
  }
}

}  // namespace
}  // namespace sluice::test
