// Attention in every form, against float64; and the cases that other libraries got wrong.

#include <cfloat>
#include <cmath>
#include <utility>

#include "tests/attention_fixture.h"
#include "tests/layer_fixture.h"

namespace sluice::test {
namespace {

SLUICE_SUITE_OF(Attention, AttentionFixture);

TEST_P(Attention, IsAccurateForEveryCacheAtBothPrecisions) {
  for (const sluice_dtype dtype : kCacheDtypes) {
    for (const int64_t queries : kQueryCounts) {
      AttentionProblem p(random, {queries, 150, 7, 1, 64, 96}, dtype);
      EXPECT_TRUE(Accurate(p, 6));
      p.precision = SLUICE_PRECISION_FAST;
      EXPECT_TRUE(Accurate(p, 6));
    }
  }
}

// Small enough for an emulated CPU.
TEST_P(Attention, RunsEachKernelOnASmallCache) {
  for (const sluice_dtype dtype : kCacheDtypes) {
    for (const int64_t queries : {1, 9}) {
      AttentionProblem p(random, {queries, 35, 4, 1, 64}, dtype);
      p.precision = SLUICE_PRECISION_FAST;
      EXPECT_TRUE(Accurate(p, 9));
    }
  }
}

TEST_P(Attention, TakesKeysAndValuesOfDifferentDtypes) {
  for (const auto& [keys, values] :
       {std::pair{SLUICE_Q8_0, SLUICE_F16}, {SLUICE_BF16, SLUICE_Q4_0}}) {
    for (const int64_t queries : kQueryCounts) {
      EXPECT_TRUE(Accurate({random, {queries, 50}, keys, values}, 3));
    }
  }
}

// As in Qwen2.5. The logits are in the thousands, and their differences are what counts.
TEST_P(Attention, KeepsItsBoundWhereAFewChannelsOfTheKeysAreHuge) {
  for (const int64_t queries : {1, 32}) {
    AttentionProblem p(random, {queries, 600, 8, 2, 128});
    constexpr float kKeys[] = {150, -240, 330, -420}, kQueries[] = {35, 20, -30, 25};
    for (int channel = 0; channel < 4; ++channel) {
      const int64_t col = 61 + channel % 2 + channel / 2 * 64;
      for (int64_t row = 0; row < p.k.values.rows(); ++row) {
        p.k.values.Set(row, col, kKeys[channel] + random.Gaussian());
      }
      for (int64_t row = 0; row < p.q.values.rows(); ++row) {
        p.q.values.Set(row, col, kQueries[channel] + random.Gaussian());
      }
    }
    Values blocks(SLUICE_Q8_0, p.k.values.rows(), 128);
    context.Convert(p.k.values, blocks);
    p.k.values = std::move(blocks);
    p.precision = SLUICE_PRECISION_FAST;
    EXPECT_TRUE(Accurate(p, 8));
  }
}

// Such queries take the kernel for few, eight at a time, which shows in their bits.
TEST_P(Attention, ReadsOnlyTheKeysThatAScatteredMaskShows) {
  for (const int64_t queries : {9, 43}) {
    AttentionProblem p(random, {queries, 2500, 4, 1, 32}, SLUICE_F16);
    p.SetMask(
        [](int64_t query, int64_t key) { return (key + 5 * query) % 37 == 0 ? 0.5f : -INFINITY; },
        queries == 9 ? SLUICE_F16 : SLUICE_F32);
    EXPECT_TRUE(Accurate(p));
    const HeadValues all = p.Run(context);
    Context alone(backend(), 1);
    EXPECT_TRUE(SameBits(p.Run(alone).values, all.values));
    p.q.tokens = 8;
    p.mask = Crop(*p.mask, 0, 8, 0, 2500);
    EXPECT_TRUE(SameBits(p.Run(context).values, Crop(all.values, 0, 8 * 4, 0, 32)));
  }
}

TEST_P(Attention, TakesAnyHeadSize) {
  for (const int64_t size : {1, 7, 20, 40, 72, 80, 257}) {
    for (const int64_t queries : {1, 17}) {
      const sluice_dtype dtype = kFloatDtypes[(size + queries) % 3];
      EXPECT_TRUE(Accurate({random, {queries, 37, 2, 1, size, 20 + size % 23}, dtype}, 4));
    }
  }
  for (const int64_t queries : {1, 17}) {
    AttentionProblem p(random, {queries, 37, 2, 1, 288, 160}, SLUICE_Q8_0);
    EXPECT_TRUE(Accurate(p, 4));
    p.precision = SLUICE_PRECISION_FAST;
    EXPECT_TRUE(Accurate(p, 4));
  }
}

TEST_P(Attention, TakesAnyGroupOfHeads) {
  for (const auto& [heads, key_heads] : {std::pair{3, 3}, {6, 2}, {10, 2}, {71, 1}, {136, 1}}) {
    for (const int64_t queries : {1, 7, 11}) {
      EXPECT_TRUE(Accurate({random, {queries, 9, heads, key_heads, 16}}, 5));
    }
  }
}

TEST_P(Attention, TakesAnyNumberOfKeys) {
  for (const int64_t keys : {1, 2, 31, 32, 33, 95, 96, 97, 129, 385, 1000}) {
    for (const int64_t queries : {1, 16}) {
      EXPECT_TRUE(Accurate({random, {queries, keys, 2, 1, 16}, SLUICE_F16}, 5));
    }
  }
}

// So many that a chunk has several lists of keys, and a cell of the mask several tiles.
TEST_P(Attention, StaysAccurateOverAVeryLongContext) {
  for (const int64_t queries : {1, 9}) {
    AttentionProblem p(random, {queries, 50, 4, 1, 4, 8});
    for (int key = 0; key < 100'000; ++key) p.keys.push_back(key % 4000 < 700 ? key % 50 : -1);
    p.causal = true;
    EXPECT_TRUE(Accurate(p, 9));
  }
}

TEST_P(Attention, TakesMoreQueriesThanOnePass) {
  AttentionProblem p(random, {2100, 2100, 1, 1, 4, 8});
  p.causal = true;
  for (int query = 0; query < 2100; ++query) p.begin.push_back(query - 5);
  EXPECT_TRUE(Accurate(p, 17));
}

TEST_P(Attention, AlignsCausalWithTheLastKey) {
  for (const auto& [queries, keys] : {std::pair{1, 40}, {5, 130}, {5, 3}, {110, 110}, {40, 20}}) {
    AttentionProblem p(random, {queries, keys, 2, 1, 16});
    p.causal = true;
    EXPECT_TRUE(Accurate(p));
  }
}

// Each bit of `forms` turns on one option.
TEST_P(Attention, CombinesItsOptionsFreely) {
  for (int trial = 0; trial < 27; ++trial) {
    const uint64_t forms = trial < 3 ? ~uint64_t{0} : random.Bits();
    SCOPED_TRACE(forms % 256);
    const int64_t queries = kQueryCounts[trial % 3];
    AttentionProblem p(random, {queries, 210, 4, 1}, kCacheDtypes[trial % std::size(kCacheDtypes)]);
    p.causal = (forms & 1) != 0;
    if (forms & 2) p.softcap = 1.5f;
    if (forms & 4) p.scale = -0.2f;
    for (int key = 0; (forms & 8) && key < 420; ++key) {
      p.keys.push_back(static_cast<int32_t>(random.Below(250)) - 40);
    }
    for (int64_t query = 0; (forms & 16) && query < queries; ++query) {
      p.begin.push_back(static_cast<int32_t>(random.Below(150)) - 20);
      p.end.push_back(static_cast<int32_t>(random.Below(400)) + 100);
    }
    if (forms & 32) {
      p.SetMask([&](int64_t, int64_t) { return random.Below(4) ? random.Gaussian() : -INFINITY; },
                kFloatDtypes[trial / 3 % 3]);
    }
    if (forms & 64) p.slopes = {0.5f, 0, -1, 2};
    if (forms & 128) p.sinks = {3, -INFINITY, 0, 9};
    EXPECT_TRUE(Accurate(p, 4));
  }
}

// A ramp raises the running maximum at every step, by less than the few-query kernel's headroom
// and by more.
TEST_P(Attention, FollowsLogitsThatRiseOrFall) {
  for (const int64_t queries : kQueryCounts) {
    AttentionProblem p(random, {queries, 400, 4, 1, 16});
    p.SetMask([](int64_t, int64_t key) { return (key - 399) / 16.0f; }, SLUICE_F32);
    p.slopes = {1, 8, 200, -0.25f};
    EXPECT_TRUE(Accurate(p, 7));
  }
}

// As in PyTorch, whose users write such masks.
TEST_P(Attention, TakesTheLowestFloatInAMaskAsALogit) {
  for (const int64_t queries : kQueryCounts) {
    AttentionProblem p(random, {queries, 130, 2, 1, 16});
    p.SetMask([](int64_t query, int64_t key) { return query > 0 && key > 110 ? 0 : -FLT_MAX; },
              SLUICE_F32);
    EXPECT_TRUE(Accurate(p));
  }
}

// In these, q is 0, so attention averages the visible values.
AttentionProblem Averaging(Random& random, const AttentionShape& shape) {
  AttentionProblem p(random, shape, SLUICE_F16);
  p.q.Fill(Always(0));
  p.v.Fill(Always(1));
  return p;
}

TEST_P(Attention, SurvivesFullyMaskedTiles) {
  AttentionProblem p = Averaging(random, {640, 640, 1, 1, 8});
  for (const int64_t blind : {0, 14}) {
    p.SetMask([&](int64_t query, int64_t key) {
      return query >= blind && key <= query && key > query - 10 ? 0 : -INFINITY;
    });
    EXPECT_TRUE(Gives(
        p, [&](int64_t query, int64_t, int64_t) { return query >= blind; }, 1e-6));
  }
}

TEST_P(Attention, DoesNotLetASoftCapLiftThePadding) {
  for (const int64_t queries : {1, 64}) {
    AttentionProblem p = Averaging(random, {queries, 65, 1, 1});
    p.softcap = 1;
    EXPECT_TRUE(Gives(p, Always(1), 1e-6));
  }
}

TEST_P(Attention, AppliesAlibiToTwelveHeads) {
  for (const int64_t queries : kQueryCounts) {
    AttentionProblem p = Averaging(random, {queries, 2, 12, 12, 8});
    // ggml's slopes for a max_bias of 8.
    for (int h = 0; h < 12; ++h) p.slopes.push_back(std::exp2(h < 8 ? -1.0f - h : 7.5f - h));
    p.SetMask([](int64_t, int64_t key) { return key - 1.0f; });
    p.v.Fill([](int64_t token, int64_t, int64_t) { return token == 0; });
    const HeadValues out = p.Run(context);
    EXPECT_NEAR(out.Vector(queries - 1, 0)[0], 0.3775, 1e-4);
    EXPECT_NEAR(out.Vector(queries - 1, 8)[0], 0.3302, 1e-4);
  }
}

TEST_P(Attention, RepeatsKeyHeadsAndDoesNotTileThem) {
  for (const int64_t queries : kQueryCounts) {
    AttentionProblem p = Averaging(random, {queries, 5, 12, 4, 8});
    p.v.Fill([](int64_t, int64_t head, int64_t) { return head; });
    EXPECT_TRUE(Gives(
        p, [](int64_t, int64_t head, int64_t) { return std::floor(head / 3.0); }, 1e-6));
  }
}

TEST_P(Attention, HasTheHeadSizesThatOthersLack) {
  for (const auto& [size, value_size] :
       {std::pair{80, 80}, {96, 96}, {112, 112}, {192, 128}, {256, 256}, {512, 512}, {576, 512}}) {
    for (const int64_t queries : {1, 16}) {
      AttentionProblem p = Averaging(random, {queries, 5, 2, 1, size, value_size});
      p.v.Fill([](int64_t, int64_t, int64_t i) { return i; });
      EXPECT_TRUE(Gives(
          p, [](int64_t, int64_t, int64_t i) { return i; }, 1e-6));
    }
  }
}

}  // namespace
}  // namespace sluice::test
