// Each form of FLASH_ATTN_EXT reaches the library, and agrees with ggml's CPU backend.

#include "tests/ggml/attention.h"

#include <cstdlib>
#include <iterator>
#include <tuple>
#include <utility>

namespace sluice::test {
namespace {

void ExpectRunsOnSluice(const Attention& attention, int calls = 1) {
  Graph stock(Place::kStock), graph(Place::kCpuBuffer);
  EXPECT_LT(Distance(graph.Run(attention.Build(graph)), stock.Run(attention.Build(stock))),
            kAttentionBound);
  EXPECT_EQ(stock.attended, 0);
  EXPECT_EQ(graph.attended, calls);
  EXPECT_EQ(phases_of_regions.size(), 1u);
}

// It must give ggml's bits, and the exit report must have the reason.
void ExpectDeclined(const std::function<ggml_tensor*(Graph&)>& build, const std::string& reason) {
  const auto run = [&] {
    setenv("SLUICE_VERBOSE", "1", 1);
    {
      Graph stock(Place::kStock), graph(Place::kCpuBuffer);
      EXPECT_EQ(graph.Run(build(graph)), stock.Run(build(stock)));
    }
    std::exit(testing::Test::HasFailure());
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(run(), testing::ExitedWithCode(0),
              "ran attention 0 times.*declined FLASH_ATTN_EXT: " + reason);
}

TEST(GgmlAttention, ReadsEachCacheTypeBesideOthersForAnyNumberOfQueries) {
  constexpr ggml_type kTypes[] = {
      GGML_TYPE_F32,  GGML_TYPE_F16,  GGML_TYPE_BF16, GGML_TYPE_Q8_0,   GGML_TYPE_Q4_0,
      GGML_TYPE_Q4_1, GGML_TYPE_Q5_0, GGML_TYPE_Q5_1, GGML_TYPE_IQ4_NL, GGML_TYPE_F8_E4M3};
  Attention a;
  for (const ggml_type k_type : kTypes) {
    for (const ggml_type v_type : {k_type, GGML_TYPE_F16, GGML_TYPE_Q5_1}) {
      for (const int64_t queries : {1, 4, 70}) {
        std::tie(a.k_type, a.v_type, a.queries) = std::tuple(k_type, v_type, queries);
        SCOPED_TRACE(testing::Message()
                     << ggml_type_name(k_type) << " " << ggml_type_name(v_type) << " " << queries);
        ExpectRunsOnSluice(a);
      }
    }
  }
}

TEST(GgmlAttention, TakesPlainGroupedAndMultiQueryHeads) {
  Attention a;
  for (const int64_t key_heads : {6, 3, 1}) {
    a.key_heads = key_heads;
    ExpectRunsOnSluice(a);
  }
}

TEST(GgmlAttention, TakesAnyHeadSize) {
  Attention a;
  for (const auto& sizes : {std::pair{40, 40}, {80, 80}, {192, 128}, {64, 256}, {576, 512}}) {
    std::tie(a.size, a.v_size) = sizes;
    ExpectRunsOnSluice(a);
  }
  a.v_within_k = true;
  ExpectRunsOnSluice(a);
}

TEST(GgmlAttention, TakesNoMaskOrAPaddedOne) {
  Attention a;
  a.mask_padding = 11;
  ExpectRunsOnSluice(a);
  a.mask_heads = 0;
  ExpectRunsOnSluice(a);
}

TEST(GgmlAttention, GivesZerosWhereEveryKeyIsHidden) {
  Attention a;
  a.window = 0;
  Graph graph(Place::kCpuBuffer);
  EXPECT_EQ(graph.Run(a.Build(graph)), Row(a.v_size * a.heads * a.queries, 0));
  EXPECT_EQ(graph.attended, 1);
}

TEST(GgmlAttention, HasGgmlsAlibiSlopesForAnyNumberOfHeads) {
  Attention a;
  a.max_bias = 8;
  a.key_heads = 1;
  for (const int64_t heads : {1, 8, 12}) {
    a.heads = heads;
    ExpectRunsOnSluice(a);
  }
}

TEST(GgmlAttention, CapsLogits) {
  Attention a;
  for (const float softcap : {1.0f, -1.0f, 30.0f}) {
    a.softcap = softcap;
    ExpectRunsOnSluice(a);
  }
}

TEST(GgmlAttention, AddsSinks) {
  Attention a;
  a.sinks = true;
  ExpectRunsOnSluice(a);
}

TEST(GgmlAttention, RunsEachStreamOnItsOwnCache) {
  Attention a;
  a.streams = 4;
  for (const int64_t mask_streams : {4, 2, 1}) {
    a.mask_streams = mask_streams;
    ExpectRunsOnSluice(a, 4);
  }
  a.streams = 64;
  ExpectRunsOnSluice(a, 64);
  EXPECT_LE(phases_of_regions.at(0), 3);  // the input, the chunks of keys, and their merging
}

TEST(GgmlAttention, GivesEachHeadItsMaskSlopeAndSink) {
  Attention a;
  a.streams = a.mask_streams = 2;
  a.max_bias = 8;
  a.sinks = true;
  for (const int64_t mask_heads : {6, 2}) {
    a.mask_heads = mask_heads;
    ExpectRunsOnSluice(a, 12);
  }
}

TEST(GgmlAttention, FollowsEachStreamsListOfKeys) {
  Attention a;
  a.streams = a.mask_streams = 3;
  for (int32_t i = 0; i < 3 * 40; ++i) a.key_lists.push_back(i % 7 == 6 ? -1 : i * 37 % 100);
  for (const ggml_type type : {GGML_TYPE_F16, GGML_TYPE_Q8_0}) {
    for (const int64_t queries : {1, 20}) {
      a.k_type = a.v_type = type;
      a.queries = queries;
      ExpectRunsOnSluice(a, queries == 1 ? 3 : 9);  // each has at most 8 queries
    }
  }
}

TEST(GgmlAttention, LeavesOtherCacheTypesToGgml) {
  Attention a;
  a.v_type = GGML_TYPE_MXFP4;
  ExpectDeclined([&](Graph& g) { return a.Build(g); }, "Sluice has no cache in mxfp4");
}

TEST(GgmlAttention, LeavesAScaleOfZeroToGgml) {
  Attention a;
  a.scale = 0;
  ExpectDeclined([&](Graph& g) { return a.Build(g); }, "its scale is 0");
}

TEST(GgmlAttention, LeavesToGgmlAParameterThatItDoesNotKnow) {
  const auto build = [](Graph& g) {
    ggml_tensor* op = Attention().Build(g);
    op->op_params[std::size(op->op_params) - 1] = 1;
    return op;
  };
  ExpectDeclined(build, "it has an operand or parameter that Sluice does not know");
}

TEST(GgmlAttention, LeavesToGgmlWhatTheLibraryRefuses) {
  const auto build = [](Graph& g) {
    spoil_attention = true;
    return Attention().Build(g);
  };
  ExpectDeclined(build, "sluice_attention_group: count is -1");
}

// ggml would read past the cache.
TEST(GgmlAttention, FailsWithAMessageOnAKeyThatDoesNotExist) {
  Attention a;
  a.key_lists = {1, 2, 3, 5000, 5};
  Graph graph(Place::kCpuBuffer);
  graph.expected_status = GGML_STATUS_FAILED;
  EXPECT_NE(MessagesOf([&] { graph.Run(a.Build(graph)); }).find("keys[3] is 5000"),
            std::string::npos);
}

}  // namespace
}  // namespace sluice::test
