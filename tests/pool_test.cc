// A host's own threads in place of OpenMP's. This program also runs under ThreadSanitizer, which
// cannot see through OpenMP, so every context here has a lent pool.

#include <sys/wait.h>
#include <unistd.h>

#include <thread>
#include <vector>

#include "tests/fixture.h"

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

TEST_P(LentPool, IsLeftAloneAfterAForkButANewOneIsUsed) {
  const Values expected = Expected();
  Pool old{true}, fresh{true};
  Context inherited = old.Lend(backend(), 2);
  const pid_t child = fork();
  if (child == 0) {
    Context made = fresh.Lend(backend(), 2);
    const bool right = SameBits(RunAll(inherited, Load(inherited)), expected) &&
                       SameBits(RunAll(made, Load(made)), expected);
    _exit(right && old.calls == 0 && fresh.calls == 4 ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace sluice::test
