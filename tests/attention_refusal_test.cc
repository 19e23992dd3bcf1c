// Bad input to attention gets a status and a message that names it, and nothing is written.

#include <cmath>
#include <functional>
#include <string>

#include "tests/attention_problem.h"
#include "tests/fixture.h"

namespace sluice::test {
namespace {

// A valid call, to plant a fault in: 3 queries of 4 heads, and 5 keys of 2, all of size 32.
struct AttentionCall {
  sluice_heads q, k, v, out;
  sluice_matrix mask;
  sluice_attention_options options;
};

class AttentionRefusalFixture : public OnEveryBackend {
 protected:
  sluice_status Run(const std::function<void(AttentionCall&)>& plant) {
    AttentionCall call{problem.q, problem.k, problem.v, output, mask, {}};
    call.options.size = sizeof(call.options);
    call.options.mask = &call.mask;
    plant(call);
    return sluice_attention(context.get(), &call.options, &call.q, &call.k, &call.v, &call.out);
  }

  void ExpectRefused(const std::function<void(AttentionCall&)>& plant, const std::string& words,
                     sluice_status status = SLUICE_INVALID_ARGUMENT) {
    EXPECT_TRUE(Refused(Run(plant), words, status)) << "expected: " << words;
    EXPECT_TRUE(output.values.Untouched()) << words;
  }

  const AttentionProblem problem{random, {3, 5}};
  const HeadValues output = problem.NewOutput();
  const Values mask = Values::Gaussian(random, SLUICE_F16, 3, 5);
};
SLUICE_SUITE_OF(AttentionRefusal, AttentionRefusalFixture);

// A lambda that runs these statements on the call `c`.
#define SLUICE_FAULT(...) [&](AttentionCall& c) { __VA_ARGS__; }

TEST_P(AttentionRefusal, OnlyCudaRefusesTheValidCall) {
  const sluice_status reserved = sluice_context_reserve_attention(context.get(), 4, 32);
  if (IsGpu(backend())) {
    EXPECT_EQ(reserved, SLUICE_UNSUPPORTED);
    ExpectRefused([](AttentionCall&) {}, "has no attention", SLUICE_UNSUPPORTED);
  } else {
    EXPECT_EQ(reserved, SLUICE_OK);
    ExpectRefused(SLUICE_FAULT(c.q.memory = c.k.memory = c.v.memory = SLUICE_CUDA;
                               c.out.memory = c.mask.memory = SLUICE_CUDA),
                  "reads only host memory", SLUICE_UNSUPPORTED);
    EXPECT_EQ(Run([](AttentionCall&) {}), SLUICE_OK);
  }
}

TEST_P(AttentionRefusal, NamesABadView) {
  const std::pair<std::string, sluice_heads AttentionCall::*> views[] = {
      {"q", &AttentionCall::q},
      {"k", &AttentionCall::k},
      {"v", &AttentionCall::v},
      {"out", &AttentionCall::out}};
  for (const auto& view : views) {
    const auto h = view.second;
    const std::string has = ": " + view.first + " has ";
    ExpectRefused(SLUICE_FAULT((c.*h).data = nullptr), has + "NULL data");
    ExpectRefused(SLUICE_FAULT((c.*h).data = static_cast<char*>((c.*h).data) + 2), has + "data at");
    ExpectRefused(SLUICE_FAULT((c.*h).tokens = -1), has + "-1 tokens");
    ExpectRefused(SLUICE_FAULT((c.*h).head_bytes = 124),
                  has + "head_bytes 124, but a vector of 32");
    ExpectRefused(SLUICE_FAULT((c.*h).token_bytes = -512), has + "token_bytes -512");
    ExpectRefused(SLUICE_FAULT((c.*h).token_bytes = 1026), has + "token_bytes 1026, which is mis");
    ExpectRefused(SLUICE_FAULT((c.*h).tokens = INT64_MAX / 4), "whose total size overflows");
    ExpectRefused(SLUICE_FAULT((c.*h).size = INT64_MAX / 2), "which overflows");
    ExpectRefused(SLUICE_FAULT((c.*h).dtype = 999), has + "dtype 999");
    ExpectRefused(SLUICE_FAULT((c.*h).memory = 2), has + "memory 2");
    ExpectRefused(SLUICE_FAULT((c.*h).memory = SLUICE_CUDA), view.first + " is in CUDA memory");
  }
  const sluice_heads q = problem.q;
  EXPECT_TRUE(Refused(sluice_attention(nullptr, nullptr, &q, &q, &q, &q), "context is NULL"));
  EXPECT_TRUE(Refused(sluice_attention(context.get(), nullptr, &q, &q, nullptr, &q), "v is NULL"));
}

TEST_P(AttentionRefusal, NamesWhatDoesNotFit) {
  ExpectRefused(SLUICE_FAULT(c.q.heads = c.out.heads = 3),
                "3 heads, which is not a multiple of k's 2");
  ExpectRefused(SLUICE_FAULT(c.k.heads = c.v.heads = 0), "not a multiple of k's 0");
  ExpectRefused(SLUICE_FAULT(c.k.size = 16), "q and k must agree in size, but have 32 and 16");
  ExpectRefused(SLUICE_FAULT(c.v.tokens = 4), "k and v must agree in tokens");
  ExpectRefused(SLUICE_FAULT(c.v.heads = 1), "k and v must agree in heads");
  ExpectRefused(SLUICE_FAULT(c.out.tokens = 2), "q and out must agree in tokens");
  ExpectRefused(SLUICE_FAULT(c.out.heads = 2), "q and out must agree in heads");
  ExpectRefused(SLUICE_FAULT(c.out.size = 8), "v and out must agree in size");
  ExpectRefused(SLUICE_FAULT(c.mask.cols = 4),
                "mask has shape 3 x 4, but there are 3 queries and 5");
  ExpectRefused(SLUICE_FAULT(c.mask.memory = SLUICE_CUDA), "mask is in CUDA memory");
  ExpectRefused(SLUICE_FAULT(c.v.dtype = SLUICE_Q8_0; c.v.size = 24),
                "v has size 24, but Q8_0 needs a multiple of 32");
  ExpectRefused(SLUICE_FAULT(c.k.dtype = SLUICE_MXFP4), "k has dtype MXFP4", SLUICE_UNSUPPORTED);
  ExpectRefused(SLUICE_FAULT(c.q.dtype = SLUICE_Q8_0), "q has dtype Q8_0");
}

TEST_P(AttentionRefusal, NamesABadOption) {
  const int32_t keys[] = {0, -1, 4, 5, 2};
  const bool reads_keys = !IsGpu(backend());  // only a backend with attention gets that far
  ExpectRefused(SLUICE_FAULT(c.options.keys = keys; c.options.key_count = 5),
                reads_keys ? "keys[3] is 5, but k has 5 tokens" : "has no attention",
                reads_keys ? SLUICE_INVALID_ARGUMENT : SLUICE_UNSUPPORTED);
  ExpectRefused(SLUICE_FAULT(c.options.key_count = 5), "key_count is 5, but keys is NULL");
  ExpectRefused(SLUICE_FAULT(c.options.key_count = -1), "key_count is -1");
  ExpectRefused(SLUICE_FAULT(c.options.keys = keys; c.options.key_count = INT64_MAX), "overflows");
  ExpectRefused(SLUICE_FAULT(c.options.size = 8), "options->size is 8");
  ExpectRefused(SLUICE_FAULT(c.options.scale = NAN), "scale is nan");
  ExpectRefused(SLUICE_FAULT(c.options.softcap = -1), "softcap is -1");
  ExpectRefused(SLUICE_FAULT(c.options.causal = 2), "causal is 2");
  ExpectRefused(SLUICE_FAULT(c.options.precision = 2), "precision is 2");
  ExpectRefused(SLUICE_FAULT(c.options.sinks = reinterpret_cast<const float*>(mask.Row(0) + 1)),
                "sinks is at");
  EXPECT_TRUE(Refused(sluice_context_reserve_attention(context.get(), -1, 8), "heads is -1"));
  EXPECT_NE(sluice_context_reserve_attention(context.get(), INT64_MAX, INT64_MAX), SLUICE_OK);
}

TEST_P(AttentionRefusal, NamesAnOverlap) {
  void* inside = output.values.Row(1);
  ExpectRefused(SLUICE_FAULT(c.q.data = inside), "out partly overlaps q");
  ExpectRefused(SLUICE_FAULT(c.q = c.out; c.q.dtype = SLUICE_F16), "out partly overlaps q");
  ExpectRefused(SLUICE_FAULT(c.k.data = inside), "out overlaps k");
  ExpectRefused(SLUICE_FAULT(c.v.data = inside), "out overlaps v");
  ExpectRefused(SLUICE_FAULT(c.mask.data = inside), "out overlaps mask");
  ExpectRefused(SLUICE_FAULT(c.options.end = static_cast<int32_t*>(inside)), "out overlaps end");
  ExpectRefused(SLUICE_FAULT(c.options.slopes = static_cast<float*>(inside)),
                "out overlaps slopes");
  ExpectRefused(SLUICE_FAULT(c.out.token_bytes = c.out.head_bytes), "out overlaps itself");
}

// Each token's row is q, then k, then v, as a fused projection leaves them.
TEST_P(AttentionRefusal, ViewsThatInterleaveDoNotOverlap) {
  SLUICE_CPU_ONLY();
  const Values fused = Values::Gaussian(random, SLUICE_F32, 5, 8 * 16);
  const auto part = [&](int64_t first_head, int64_t heads) {
    return HeadsView(fused.floats() + first_head * 16, 5, heads, 16, fused.RowBytes());
  };
  const Values apart(SLUICE_F32, 5, 4 * 16);
  context.Attention(part(0, 4), part(4, 2), part(6, 2), HeadsView(apart.floats(), 5, 4, 16));
  context.Attention(part(0, 4), part(4, 2), part(6, 2), part(0, 4));
  EXPECT_TRUE(SameBits(Crop(fused, 0, 5, 0, 4 * 16), apart));
  EXPECT_THROW(context.Attention(part(0, 4), part(3, 2), part(6, 2), part(0, 4)), Error);
}

#undef SLUICE_FAULT

}  // namespace
}  // namespace sluice::test
