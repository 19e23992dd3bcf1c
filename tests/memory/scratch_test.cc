// What calls allocate, and what they do when that fails.

#include <cstring>
#include <tuple>

#include "tests/attention_problem.h"
#include "tests/memory/allocations.h"
#include "tests/mixture.h"
#include "tests/stacks.h"
#include "tests/support/transformer.h"

namespace sluice::test {
namespace {

SLUICE_SUITE_OF(Memory, MemoryFixture);

// Scratch is taken in one piece before any work is done, so refusing it shows its size, at row
// counts that would take hours to run.
TEST_P(Memory, FfnScratchStaysUnder64MiBAtAnyNumberOfRows) {
  const Values matrix = Zeros(8192, 2048);
  const Weights up(context, matrix, nullptr, SLUICE_BORROW);
  const Weights down(context, View(matrix.floats(), 2048, 8192), nullptr, SLUICE_BORROW);
  for (const int32_t threads : {1, 2, 64, 256}) {
    for (const int64_t rows : {1, 264, 512, 100'000, 1 << 30}) {
      Context fresh(backend(), threads);
      const sluice_matrix x = View(matrix.floats() + int64_t{8192} * 2048, rows, 2048);
      largest_allowed = 0;
      const sluice_status status =
          sluice_ffn(fresh.get(), SLUICE_GELU, nullptr, up.get(), up.get(), down.get(), &x, &x);
      largest_allowed = SIZE_MAX;
      ASSERT_TRUE(Refused(status, "bytes for scratch", SLUICE_OUT_OF_MEMORY));
      const size_t bytes = std::stoull(sluice_last_error() + sizeof("sluice_ffn: cannot allocate"));
      EXPECT_LT(bytes, size_t{64} << 20) << rows << " rows, " << threads << " threads";
    }
  }
}

// Likewise. No token names an expert but the first, which is enough to set the scratch.
TEST_P(Memory, ExpertScratchIsBoundedAndWithinItsReservation) {
  const Values matrix = Zeros(1024, 4096);
  const Weights up(context, matrix, nullptr, SLUICE_BORROW);
  const Weights down(context, View(matrix.floats(), 4096, 1024), nullptr, SLUICE_BORROW);
  const sluice_expert expert = Expert(&up, up, down);
  std::vector<int32_t> chosen(100'000, -1);
  chosen[0] = 0;
  const auto asked = [](const auto& call) {
    largest_allowed = 0;
    const sluice_status status = call();
    largest_allowed = SIZE_MAX;
    EXPECT_TRUE(Refused(status, "bytes for scratch", SLUICE_OUT_OF_MEMORY));
    return std::stoull(std::strstr(sluice_last_error(), "allocate") + sizeof("allocate"));
  };
  for (const int32_t threads : {1, 64}) {
    Context fresh(backend(), threads);
    for (const auto& [rows, per_token] : {std::pair{1, 8}, {1, 256}, {512, 8}, {50'000, 2}}) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      const sluice_matrix x = View(reinterpret_cast<float*>(uintptr_t{1} << 44), rows, 4096);
      const sluice_routing routing{per_token, chosen.data(), nullptr};
      const size_t bytes = asked([&] {
        return sluice_experts(fresh.get(), SLUICE_GELU, nullptr, &expert, 1, &routing, &x, &x);
      });
      EXPECT_LT(bytes, (size_t{97} << 20) + threads * (size_t{600} << 10));
      const int64_t slots = x.rows * per_token;
      EXPECT_LE(bytes, asked([&] { return sluice_context_reserve(fresh.get(), slots, 4096); }));
    }
  }
}

TEST_P(Memory, GroupsAndExpertsAllocateNothingWithinAReservation) {
  // The outputs are wider than the reservation, which does not count them.
  ExpertSet experts(96, 700);
  experts.AddAssorted(context, random);
  const Choices choices = Choices::Any(random, 30, 3, 5);
  const auto load = [&](sluice_dtype dtype) {
    return Layer(random, dtype, 200, 96).Load(context, SLUICE_PACK, SLUICE_PRECISION_FAST);
  };
  const Weights q = load(SLUICE_Q4_0), k = load(SLUICE_BF16), v = load(SLUICE_F32);
  const Values x = Zeros(90, 96), out(SLUICE_F32, 90, 700);
  Context fresh(backend(), 3);
  fresh.Reserve(90, 96);
  const int before = mallocs;
  EXPECT_EQ(BytesAllocatedBy([&] {
              fresh.Experts(SLUICE_SILU, experts.table, choices.From(), x.Slice(0, 30, 0, 96),
                            out.Slice(0, 30, 0, 700));
              fresh.LinearGroup({&q, &k, &v}, x,
                                {out.Slice(0, 90, 0, 200), out.Slice(0, 90, 200, 200),
                                 out.Slice(0, 90, 400, 200)});
            }),
            0u);
  EXPECT_EQ(mallocs, before);
}

// The scratch that a call asks for. As it is refused, the views are never read, and need no memory.
size_t AttentionScratch(Context& context, const AttentionShape& s) {
  const auto view = [](uintptr_t index, int64_t tokens, int64_t heads, int64_t size) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return HeadsView(reinterpret_cast<void*>(index << 44), tokens, heads, size, 0, 0, SLUICE_F16);
  };
  const sluice_heads q = view(1, s.queries, s.heads, s.size),
                     k = view(2, s.tokens, s.key_heads, s.size);
  largest_allowed = 0;
  const sluice_status status = sluice_attention(context.get(), nullptr, &q, &k, &k, &q);
  largest_allowed = SIZE_MAX;
  EXPECT_TRUE(Refused(status, "bytes for scratch", SLUICE_OUT_OF_MEMORY));
  return std::stoull(sluice_last_error() + sizeof("sluice_attention: cannot allocate"));
}

TEST_P(Memory, AttentionScratchStaysUnder64MiBAndWithinItsReservation) {
  size_t most = 0;
  for (const int32_t threads : {1, 2, 64}) {
    Context fresh(backend(), threads);
    for (const int64_t size : {64, 128, 256}) {
      largest_allowed = 0;
      const sluice_status status = sluice_context_reserve_attention(fresh.get(), 32, size);
      largest_allowed = SIZE_MAX;
      ASSERT_TRUE(Refused(status, "bytes for scratch", SLUICE_OUT_OF_MEMORY));
      const size_t reserved = std::stoull(
          sluice_last_error() + sizeof("sluice_context_reserve_attention: cannot allocate"));
      for (const int64_t queries : {1, 8, 9, 31, 100, 512, 1 << 20}) {
        for (const int64_t keys : {8192, 81'920, 1 << 24}) {
          for (const int64_t key_heads : {1, 8, 32}) {
            const size_t bytes = AttentionScratch(fresh, {queries, keys, 32, key_heads, size});
            EXPECT_LE(bytes, reserved) << queries << " x " << keys << ", " << threads << " threads";
            most = std::max(most, bytes);
          }
        }
      }
    }
    std::printf("  up to %d threads: at most %.1f MiB\n", threads, most / 0x1p20);
  }
  EXPECT_LT(most, size_t{64} << 20);
}

TEST_P(Memory, AttentionAllocatesNothingWithinAReservation) {
  context.ReserveAttention(4, 32);
  for (const int64_t queries : {1, 40}) {
    const AttentionProblem p(random, {queries, 800}, SLUICE_Q8_0);
    const HeadValues out = p.NewOutput();
    const int before = mallocs;
    EXPECT_EQ(BytesAllocatedBy([&] { context.Attention(p.q, p.k, p.v, out); }), 0u);
    EXPECT_EQ(mallocs, before);
  }
}

TEST_P(Memory, ScratchStopsGrowingWithTheRowsAndIsReused) {
  const Weights weights(context, Zeros(64, 64));
  const Values x = Zeros(50'000, 64);
  const auto run = [&](int64_t rows) {
    const sluice_matrix part = x.Slice(0, rows, 0, 64);
    return BytesAllocatedBy(
        [&] { context.Ffn(SLUICE_GELU, &weights, weights, weights, part, part); });
  };
  EXPECT_GT(run(264), 0u);
  for (const int64_t rows : {264, 1, 265, 50'000}) EXPECT_EQ(run(rows), 0u) << rows;
}

TEST_P(Memory, ElementwiseCallsAllocateNothing) {
  const Values x = Zeros(7, 50'001);
  EXPECT_EQ(BytesAllocatedBy([&] { context.Gate(SLUICE_GELU, x, x, x); }), 0u);
}

TEST_P(Memory, StacksAllocateNothingWithinAReservation) {
  const LayerStack layers(random, SLUICE_Q4_0, 6, 96, 96, true);
  const Stack stack = layers.Load(context, SLUICE_BORROW, SLUICE_PRECISION_FAST);
  const Choices choices = Choices::Any(random, 15, 6, 6);
  const Values x = Zeros(90, 96), out = Zeros(90, 96);
  Context fresh(backend(), 3);
  fresh.Reserve(90, 96);
  const int before = mallocs;
  EXPECT_EQ(BytesAllocatedBy([&] {
              fresh.Linear(stack, HeadsView(x.floats(), 15, 6, 96),
                           HeadsView(out.floats(), 15, 6, 96));
              fresh.Experts(SLUICE_SILU, &stack, stack, stack, choices.From(),
                            x.Slice(0, 15, 0, 96), out.Slice(0, 15, 0, 96));
            }),
            0u);
  EXPECT_EQ(mallocs, before);
}

TEST_P(Memory, NothingIsAllocatedWithinAReservation) {
  for (const auto& [threads, rows, cols] :
       {std::tuple{2, 1, 1024}, {3, 300, 256}, {2, 13, 65536}}) {
    // The three layers read their tokens in three encodings, or all as f32.
    const int64_t hidden = cols > 1024 ? 32 : cols;
    const auto load = [&](sluice_dtype dtype, int64_t outputs, int64_t inputs) {
      return Layer(random, dtype, outputs, inputs)
          .Load(context, SLUICE_PACK, SLUICE_PRECISION_FAST);
    };
    const Weights gates[] = {load(SLUICE_Q4_0, hidden, cols), load(SLUICE_BF16, hidden, cols)};
    const Weights up = load(SLUICE_F32, hidden, cols), down = load(SLUICE_F16, cols, hidden);
    const Values x = Zeros(rows + 1, cols), halves(SLUICE_F16, rows, cols);
    Context fresh(backend(), threads);
    fresh.Reserve(rows, cols);
    EXPECT_TRUE(Refused(sluice_context_reserve(fresh.get(), INT64_MAX, INT64_MAX), "scratch",
                        SLUICE_OUT_OF_MEMORY));

    const int before = mallocs;
    EXPECT_EQ(BytesAllocatedBy([&, rows = rows, cols = cols] {
                for (const int64_t used : {1, rows}) {
                  const sluice_matrix in = x.Slice(0, used, 0, cols),
                                      shifted = x.Slice(1, used, 0, cols);
                  for (const Weights& gate : gates)
                    fresh.Ffn(SLUICE_GELU, &gate, up, down, in, shifted);
                  fresh.Softmax(halves, halves);
                  fresh.Gate(SLUICE_SILU, in, in, in);
                }
              }),
              0u)
        << rows << " x " << cols;
    EXPECT_EQ(mallocs, before);
  }
}

TEST_P(Memory, AnyAllocationMayFailWithoutALeak) {
  const Layer layer(random, SLUICE_Q8_0, 64, 64, true);
  const Values x = Values::Gaussian(random, SLUICE_F16, 20, 64);
  const Values expected(SLUICE_F16, 20, 64), out(SLUICE_F16, 20, 64);
  const sluice_context_options options{sizeof(options), backend().c_str(), 0, 0, nullptr, nullptr};
  const sluice_weights_options packing{
      sizeof(packing), layer.bias.data(), 0, SLUICE_PRECISION_FAST, 0, 0, nullptr};
  const sluice_matrix in = x, matrix = layer.matrix;

  // Each step that runs out is tried again, on the same context.
  const auto run = [&](const sluice_matrix& result) {
    sluice_context* c = nullptr;
    sluice_weights* w = nullptr;
    sluice_stack* s = nullptr;
    int failures = 0;
    const auto step = [&](const auto& call) {
      sluice_status status = call();
      if (status == SLUICE_OUT_OF_MEMORY) ++failures, status = call();
      EXPECT_EQ(status, SLUICE_OK) << sluice_last_error();
    };
    step([&] { return sluice_context_create(&options, &c); });
    step([&] { return sluice_softmax(c, nullptr, &in, &result); });
    step([&] { return sluice_weights_create(c, &matrix, &packing, &w); });
    step([&] { return sluice_ffn(c, SLUICE_GELU, nullptr, w, w, w, &result, &result); });
    step([&] { return sluice_context_reserve(c, 1000, 1000); });
    step([&] { return sluice_stack_create(c, &matrix, 1, 0, nullptr, &s); });
    sluice_stack_destroy(s);
    sluice_weights_destroy(w);
    sluice_context_destroy(c);
    return failures;
  };
  run(expected);

  int failures = 0;
  for (int nth = 0, left = -1; left < 0; ++nth) {
    const int before = live;
    until_failure = nth;
    failures += run(out);
    left = until_failure.exchange(-1);
    EXPECT_EQ(live, before) << "allocation " << nth;
    EXPECT_TRUE(SameBits(out, expected)) << "allocation " << nth;
  }
  EXPECT_GE(failures, 9);
}

TEST_P(Memory, RunningOutWritesNothingAndLeavesTheContextUsable) {
  const Values x = Zeros(20, 20);
  const Values out(SLUICE_F32, 20, 20);
  const Weights weights(context, x);
  const sluice_matrix in = x;
  const sluice_matrix result = out;
  sluice_weights* created = nullptr;
  largest_allowed = 0;
  const sluice_status linear = sluice_linear(context.get(), weights.get(), &in, &result);
  const sluice_status create = sluice_weights_create(context.get(), &in, nullptr, &created);
  largest_allowed = SIZE_MAX;
  EXPECT_EQ(linear, SLUICE_OUT_OF_MEMORY);
  EXPECT_EQ(create, SLUICE_OUT_OF_MEMORY);
  EXPECT_TRUE(out.Untouched());
  context.Linear(weights, x, out);
  EXPECT_TRUE(SameBits(out, x));
}

TEST_P(Memory, AReplayAllocatesNothingEvenTheFirstTime) {
  for (const int experts : {0, 8}) {
    Context fresh(backend(), 2);
    Transformer model(fresh, {2, 512, 8, 2, 64, 512, experts, experts / 4, 700}, 2000);
    const Recording token = fresh.Record([&] { model.Token(fresh); });
    for (const int position : {0, 1999}) {
      model.SetInput(3, position);
      EXPECT_EQ(BytesAllocatedBy([&] { fresh.Replay(token); }), 0u);
    }
  }
}

}  // namespace
}  // namespace sluice::test
