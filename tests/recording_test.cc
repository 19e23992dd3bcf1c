// Recordings. tests/memory has what they allocate, and pool_test.cc their threads.

#include <optional>
#include <vector>

#include "tests/mixture.h"
#include "tests/stacks.h"
#include "tests/steps_fixture.h"
#include "tests/support/transformer.h"

namespace sluice::test {
namespace {

SLUICE_SUITE_OF(Recordings, StepsFixture);

TEST_P(Recordings, ReadTheirInputsAnewAndGiveTheBitsOfTheCalls) {
  for (const int experts : {0, 8}) {
    const TransformerShape shape{3, 512, 8, 2, 64, 256, experts, experts / 4, 700};
    Transformer expected(context, shape, 900), model(context, shape, 900);
    const Recording token = context.Record([&] { model.Token(context); });
    EXPECT_EQ(model.logits, std::vector<float>(700)) << "recording computes nothing";
    for (const int position : {0, 1, 899, 300}) {
      const std::vector<float> last = model.logits;
      expected.SetInput(position % 700, position);
      expected.Token(context);
      model.SetInput(position % 700, position);
      context.Replay(token);
      EXPECT_EQ(model.logits, expected.logits);
      EXPECT_NE(model.logits, last);
    }
  }
}

// Q, K and V; attention; its output; gate and up; down. Then the logits.
TEST_P(Recordings, HaveFivePhasesForADenseLayerAndNoneForSmallSteps) {
  for (const int layers : {1, 6}) {
    Transformer model(context, {layers, 1024, 8, 2, 128, 1024, 0, 0, 1024}, 256);
    const Recording token = context.Record([&] { model.Token(context); });
    model.SetInput(1, 255);
    context.Replay(token);
    EXPECT_EQ(token.phases(), 5 * layers + 1);
  }
}

TEST_P(Recordings, KeepTheirWeightsAliveAndOutliveTheirContext) {
  const Values x = Values::Gaussian(random, SLUICE_F32, 3, 64);
  const Values expected(SLUICE_F32, 3, 256), out(SLUICE_F32, 3, 256);
  const Choices choices = Choices::Any(random, 3, 2, 4);
  std::optional<Recording> recording;
  {
    Context maker(backend(), 2);
    const Weights whole = Layer(random, SLUICE_Q4_0, 128, 64, true).Load(maker);
    const Weights half = whole.Slice(64, 64);
    const Stack stack = LayerStack(random, SLUICE_F16, 4, 64, 64, true).Load(maker);
    const std::vector<sluice_expert> experts(4, Expert(&half, half, half));
    const auto calls = [&](const Values& to) {
      maker.Linear(half, x, to.Slice(0, 3, 0, 64));
      maker.Ffn(SLUICE_GELU, &half, half, half, x, to.Slice(0, 3, 64, 64));
      maker.Experts(SLUICE_SILU, &stack, stack, stack, choices.From(), x, to.Slice(0, 3, 128, 64));
      maker.Experts(SLUICE_SILU, experts, choices.From(), x, to.Slice(0, 3, 192, 64));
    };
    calls(expected);
    recording = maker.Record([&] { calls(out); });
  }
  context.Replay(*recording);
  EXPECT_TRUE(SameBits(out, expected));
}

TEST_P(Recordings, LeaveOutARefusedCallAndGoOn) {
  const Values x = OneRow({1, 2});
  context.Replay(context.Record([&] {
    context.Scale(x, x, 2);
    EXPECT_REFUSED(context.Scale(x, x, NAN), "factor is");
    context.Add(x, x, x);
  }));
  EXPECT_EQ(RowOf(x, 0), (Row{4, 8}));
}

TEST_P(Recordings, StopAtAnIndexThatIsOutOfRangeAndWorkAgainAfterwards) {
  const Values x = Values::Gaussian(random, SLUICE_F32, 1, 64);
  const Stack stack = LayerStack(random, SLUICE_F32, 4, 2048, 64).Load(context);
  for (const bool routes : {false, true}) {
    const Values before(SLUICE_F32, 1, 64), out(SLUICE_F32, 1, 2048), after(SLUICE_F32, 1, 64);
    int32_t index = 0;
    const Recording recording = context.Record([&] {
      context.Scale(x, before, 1);
      routes ? context.Linear(stack, {1, &index, nullptr}, x, out)
             : context.Gather(x, &index, out.Slice(0, 1, 0, 64));
      context.Scale(x, after, 1);
    });
    index = 4;
    EXPECT_REFUSED(context.Replay(recording), "is 4");
    EXPECT_TRUE(SameBits(before, x) && out.Untouched() && after.Untouched());
    index = 0;
    context.Replay(recording);
    EXPECT_TRUE(SameBits(after, x) && !out.Untouched());
  }
}

TEST_P(Recordings, RefuseToBeUsedOutOfTurnOrElsewhere) {
  const Values x = OneRow({1, 2});
  const Recording doubling = context.Record([&] { context.Scale(x, x, 2); });
  sluice_recording* made = nullptr;
  EXPECT_TRUE(Refused(sluice_record_end(context.get(), &made), "is not recording"));
  EXPECT_TRUE(Refused(sluice_replay(context.get(), nullptr), "recording is NULL"));
  EXPECT_REFUSED(context.Record([&] { context.Replay(doubling); }), "is recording");
  EXPECT_REFUSED(context.Record([&] { context.Record([] {}); }), "is recording");
  EXPECT_REFUSED(Context(backend(), 3).Replay(doubling), "threads");
  for (const std::string& other : Backends()) {
    if (other == backend() || IsGpu(other)) continue;
    EXPECT_REFUSED(Context(other, 1).Replay(doubling), backend());
  }
  EXPECT_EQ(RowOf(x, 0), (Row{1, 2}));
  Context(backend(), 1).Replay(doubling);
  EXPECT_EQ(RowOf(x, 0), (Row{2, 4}));
}

}  // namespace
}  // namespace sluice::test
