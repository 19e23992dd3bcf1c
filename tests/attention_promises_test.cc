// What attention promises beside its accuracy: what cannot change a result, and its edge cases.

#include <cfenv>
#include <cmath>
#include <numeric>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "tests/attention_fixture.h"

namespace sluice::test {
namespace {

SLUICE_SUITE_OF(AttentionPromises, AttentionFixture);

// A lent pool that runs its workers one after the other, so that a team of 64 costs no threads.
Context TeamOf(const std::string& backend, int32_t threads) {
  sluice_context_options options{};
  options.size = sizeof(options);
  options.backend = backend.c_str();
  options.threads = threads;
  options.parallel_for = [](void* /*pool*/, int32_t count, sluice_task task, void* data) {
    for (int32_t i = count - 1; i >= 0; --i) task(data, i);
  };
  return Context(options);
}

TEST_P(AttentionPromises, ThreadsNeverChangeABit) {
  Context alone(backend(), 1);
  for (const AttentionShape& shape : {AttentionShape{1, 700, 1, 1},
                                      {1, 300, 14, 2},
                                      {4, 300, 40, 1},
                                      {12, 800, 4, 1},
                                      {70, 200, 4, 2}}) {
    AttentionProblem p(random, shape, shape.queries % 4 == 0 ? SLUICE_Q8_0 : SLUICE_F16);
    p.precision = SLUICE_PRECISION_FAST;
    p.causal = true;
    p.sinks.assign(shape.heads, 1);
    if (shape.queries > 1) {
      p.SetMask([](int64_t query, int64_t key) { return key < 2 * query ? -INFINITY : 0; });
    }
    const HeadValues expected = p.Run(alone);
    EXPECT_TRUE(SameBits(p.Run(context).values, expected.values));
    for (const int32_t threads : {7, 64}) {
      Context team = TeamOf(backend(), threads);
      EXPECT_TRUE(SameBits(p.Run(team).values, expected.values)) << threads << " threads";
    }
  }
}

TEST_P(AttentionPromises, AHiddenKeyChangesNothingEvenIfItIsNan) {
  enum Way { kMask, kRange, kList };
  for (const sluice_dtype dtype : {SLUICE_F16, SLUICE_Q8_0}) {
    for (const int64_t queries : kQueryCounts) {
      for (const Way way : {kMask, kRange, kList}) {
        AttentionProblem p(random, {queries, 120, 2, 1}, dtype);
        p.precision = SLUICE_PRECISION_FAST;
        p.softcap = way == kMask ? 2 : 0;
        const auto hidden = [&](int64_t key) {
          return way == kRange ? key < 5 || key >= 101 : key % 7 == 0;
        };
        if (way == kMask)
          p.SetMask([&](int64_t, int64_t key) { return hidden(key) ? -INFINITY : 0; });
        if (way == kRange) p.begin.assign(queries, 5), p.end.assign(queries, 101);
        for (int key = 0; way == kList && key < 120; ++key)
          p.keys.push_back(hidden(key) ? -1 : key);
        const HeadValues clean = p.Run(context);
        ASSERT_TRUE(std::isfinite(clean.values.Get(0, 0)));
        for (int key = 0; key < 120; ++key) {
          if (hidden(key)) p.k.Poison(key), p.v.Poison(key);
        }
        EXPECT_TRUE(SameBits(p.Run(context).values, clean.values)) << way;
      }
    }
  }
}

TEST_P(AttentionPromises, NanAndInfinityReachOnlyTheQueriesThatSeeThem) {
  for (const int64_t queries : {3, 35}) {
    AttentionProblem p(random, {queries, 110, 2, 1, 16});
    p.causal = true;
    HeadValues expected = p.Run(context);
    p.v.values.Set(108, 3, INFINITY);  // seen by the last two queries
    p.v.values.Set(108, 4, NAN);
    p.k.values.Set(109, 0, NAN);  // and by the last
    for (int64_t head = 0; head < 2; ++head) {
      expected.values.Set(expected.RowOf(queries - 2, head), 3, INFINITY);
      expected.values.Set(expected.RowOf(queries - 2, head), 4, NAN);
    }
    expected.Poison(queries - 1);
    EXPECT_TRUE(SameBits(p.Run(context).values, expected.values));
  }
}

TEST_P(AttentionPromises, NoVisibleKeyGivesZeros) {
  for (const int64_t queries : kQueryCounts) {
    for (int way = 0; way < 5; ++way) {
      AttentionProblem p(random, {queries, way < 3 ? 500 : 0, 2, 1, 8});
      if (way == 0) p.SetMask([](int64_t, int64_t) { return -INFINITY; });
      if (way == 1) p.begin.assign(queries, 9), p.end.assign(queries, 9), p.sinks = {0, 5};
      if (way == 2 || way == 3) p.keys.assign(200, -1);
      EXPECT_TRUE(Gives(p, Always(0), 0)) << way;
    }
  }
}

TEST_P(AttentionPromises, EmptySizesAreValid) {
  for (const int64_t queries : kQueryCounts) {
    EXPECT_TRUE(Accurate({random, {queries, 40, 2, 1, 0, 32}}));  // every logit is 0
  }
  for (const AttentionShape& shape : {AttentionShape{0, 4}, {4, 4, 0, 0}, {4, 4, 2, 1, 8, 0}}) {
    EXPECT_NO_THROW(AttentionProblem(random, shape).Run(context));
  }
}

// The same vectors as [head][token], with padding that misaligns them.
HeadValues Rearranged(const HeadValues& from) {
  HeadValues to{Values(from.values.dtype(), from.values.rows(), from.values.cols(), 3), from.tokens,
                from.heads, true};
  for (int64_t token = 0; token < from.tokens; ++token) {
    for (int64_t head = 0; head < from.heads; ++head) {
      std::copy_n(from.values.Row(from.RowOf(token, head)), from.values.RowBytes(),
                  to.values.Row(to.RowOf(token, head)));
    }
  }
  return to;
}

TEST_P(AttentionPromises, LayoutAndAlignmentChangeNoBit) {
  for (const sluice_dtype dtype : {SLUICE_BF16, SLUICE_Q4_0}) {
    for (const int64_t queries : kQueryCounts) {
      AttentionProblem p(random, {queries, 140}, dtype);
      const HeadValues expected = Rearranged(p.Run(context));
      for (HeadValues* heads : {&p.q, &p.k, &p.v}) *heads = Rearranged(*heads);
      EXPECT_TRUE(SameBits(p.Run(context).values, expected.values));
    }
  }
}

TEST_P(AttentionPromises, AListOfKeysGivesTheBitsOfAGatheredCache) {
  for (const int64_t queries : kQueryCounts) {
    AttentionProblem p(random, {queries, 140, 2, 1});
    const HeadValues expected = p.Run(context);
    for (HeadValues* cache : {&p.k, &p.v}) {
      const Values before = cache->values.As(SLUICE_F32);
      cache->Fill([&](int64_t token, int64_t, int64_t i) { return before.Get(139 - token, i); });
    }
    p.keys.resize(140);
    std::iota(p.keys.rbegin(), p.keys.rend(), 0);
    EXPECT_TRUE(SameBits(p.Run(context).values, expected.values));
  }
}

TEST_P(AttentionPromises, SixteenBitQueriesAndOutputsAreWidenedAndRoundedOnce) {
  for (const sluice_dtype dtype : {SLUICE_F16, SLUICE_BF16}) {
    for (const int64_t queries : kQueryCounts) {
      AttentionProblem p(random, {queries, 20, 2, 1, 21, 37});
      p.q.values = p.q.values.As(dtype).As(SLUICE_F32);
      const Values expected = p.Run(context).values.As(dtype);
      p.q.values = p.q.values.As(dtype);
      const HeadValues out = p.Run(context, dtype);
      EXPECT_TRUE(SameBits(out.values, expected));
      EXPECT_TRUE(out.values.PaddingUntouched());
    }
  }
}

TEST_P(AttentionPromises, OutMayBeQ) {
  for (const AttentionShape& shape : {AttentionShape{2, 300}, {40, 30}, {17, 800, 2, 1, 8}}) {
    const AttentionProblem p(random, shape);
    const HeadValues expected = p.Run(context);
    context.Attention(p.q, p.k, p.v, p.q);
    EXPECT_TRUE(SameBits(p.q.values, expected.values));
  }
}

// As in DeepSeek's latent attention.
TEST_P(AttentionPromises, ValuesMayBeAPartOfTheKeys) {
  for (const int64_t queries : kQueryCounts) {
    AttentionProblem p(random, {queries, 40, 4, 1, 48, 32}, SLUICE_F16);
    p.v.values = Crop(p.k.values, 0, 40, 0, 32);
    sluice_heads v = p.k;
    v.size = 32;
    const HeadValues out = p.NewOutput();
    context.Attention(p.q, p.k, v, out);
    EXPECT_TRUE(SameBits(out.values, p.Run(context).values));
  }
}

TEST_P(AttentionPromises, KeepsTheSubnormalsOfAnF16Cache) {
  for (const int64_t queries : kQueryCounts) {
    AttentionProblem p(random, {queries, 40}, SLUICE_F16);
    p.v.Fill(Always(0x1p-24));
    EXPECT_TRUE(Gives(p, Always(0x1p-24), 1e-6));
  }
}

#if defined(__x86_64__)
// An exact zero shows that every thread took the subnormals as zeros, and so took no assist.
TEST_P(AttentionPromises, FlushesSubnormalsAndRestoresTheCallersModes) {
  for (const int64_t queries : kQueryCounts) {
    AttentionProblem p(random, {queries, 600});
    p.v.Fill(Always(1e-40));
    constexpr unsigned kFlags = 0x3F;
    const unsigned modes = _mm_getcsr() & ~kFlags;
    EXPECT_TRUE(Gives(p, Always(0), 0));
    EXPECT_EQ(_mm_getcsr() & ~kFlags, modes);
  }
}
#endif

TEST_P(AttentionPromises, AGroupGivesEachSequenceTheBitsThatItHasAlone) {
  std::vector<AttentionProblem> problems;
  for (const AttentionShape& shape :
       {AttentionShape{1, 30}, {1, 3000}, {0, 5}, {35, 70, 2, 2, 64}, {3, 0}, {5, 700}}) {
    AttentionProblem& p = problems.emplace_back(
        random, shape, kCacheDtypes[problems.size() % std::size(kCacheDtypes)]);
    p.causal = problems.size() % 2 == 0;
  }
  std::vector<HeadValues> outs;
  std::vector<Sequence> sequences;
  sequences.reserve(problems.size());
  for (const AttentionProblem& p : problems) {
    sequences.push_back({p.q, p.k, p.v, outs.emplace_back(p.NewOutput()), p.Options()});
  }
  context.AttentionGroup(sequences);
  for (size_t i = 0; i < problems.size(); ++i) {
    EXPECT_TRUE(SameBits(outs[i].values, problems[i].Run(context).values)) << "sequence " << i;
  }
  EXPECT_THROW(context.AttentionGroup({sequences[0], sequences[0]}), Error);
}

// As when a server's requests share one cache.
TEST_P(AttentionPromises, AShortSequenceHasTheSameBitsWhereverItLiesInTheCache) {
  AttentionProblem p(random, {1, 512}, SLUICE_F16);
  p.precision = SLUICE_PRECISION_FAST;
  for (int32_t key = 0; key < 90; ++key) p.keys.push_back(5 * key + 17);
  const HeadValues dense = p.Run(context);
  p.keys.clear();
  p.SetMask(
      [](int64_t, int64_t key) { return key % 5 == 2 && key >= 17 && key < 467 ? 0 : -INFINITY; });
  EXPECT_TRUE(SameBits(p.Run(context).values, dense.values));
}

}  // namespace
}  // namespace sluice::test
