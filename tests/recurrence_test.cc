// The delta rule, the selective scan and the short convolution.

#include <cmath>
#include <numeric>

#include "tests/recurrent_problem.h"
#include "tests/steps_fixture.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace sluice::test {
namespace {

class RecurrenceFixture : public StepsFixture {
 protected:
  void ExpectWithinBound(const RecurrentProblem& p) {
    const RecurrentProblem::Exact exact = p.Expected();
    ASSERT_EQ(p.Run(context), SLUICE_OK) << sluice_last_error();
    double worst = 0;
    for (const auto& [actual, rows] : {std::pair(&p.out, &exact.out), {&p.pool, &exact.pool}}) {
      for (int64_t row = 0; row < actual->rows(); ++row) {
        double error = 0, norm = 0;
        for (int64_t i = 0; i < actual->cols(); ++i) {
          error += std::pow(actual->Get(row, i) - (*rows)[row][i], 2);
          norm += std::pow((*rows)[row][i], 2);
        }
        ASSERT_FALSE(std::isnan(error)) << "row " << row;
        worst = std::max(worst, std::sqrt(error / norm));
      }
      EXPECT_TRUE(actual->PaddingUntouched());
    }
    EXPECT_LT(worst, kRecurrenceBound / 2)
        << "kind " << static_cast<int>(p.kind) << ", " << p.shape.tokens << " tokens, "
        << p.shape.values << " x " << p.shape.keys;
  }

  // Heads of size 1, with q = k = 1, no decay, and a state of 0.
  RecurrentProblem Scalars(Mixing kind, int64_t tokens, int64_t heads = 1, int64_t key_heads = 1,
                           int64_t pool_rows = 1) {
    RecurrentProblem p(random, kind, {tokens, heads, key_heads, 1, 1}, pool_rows);
    for (Values* ones : {&p.q, &p.k, &p.v, &p.rates}) RecurrentProblem::Fill(*ones, 1);
    for (Values* zeros : {&p.g, &p.pool}) RecurrentProblem::Fill(*zeros, 0);
    p.delta = Defaults<sluice_delta_options>();
    p.scan = Defaults<sluice_scan_options>();
    return p;
  }

  static Row ColumnOf(const Values& values) {
    Row column;
    for (int64_t row = 0; row < values.rows(); ++row) column.push_back(values.Get(row, 0));
    return column;
  }
};

SLUICE_SUITE_OF(Recurrence, RecurrenceFixture);

TEST_P(Recurrence, IsWithinItsBoundForAnySize) {
  constexpr MixerShape kShapes[] = {{1, 4, 2, 33, 17},  {4, 6, 2, 16, 3},   {9, 2, 2, 40, 32},
                                    {10, 6, 3, 21, 13}, {37, 2, 1, 64, 50}, {26, 70, 1, 1, 16},
                                    {13, 3, 1, 200, 3}, {25, 2, 1, 32, 128}};
  for (const Mixing kind : kMixings) {
    for (const MixerShape& shape : kShapes) {
      RecurrentProblem p(random, kind, shape, 1, shape.tokens % 3);
      p.delta.tiled = static_cast<int32_t>(shape.tokens % 2);
      ExpectWithinBound(p);
    }
  }
}

// A decay that is the same for every token has the same rounding error each time.
TEST_P(Recurrence, DoesNotDriftIn32768Tokens) {
  for (const Mixing kind : {Mixing::kDelta, Mixing::kKda, Mixing::kMamba2, Mixing::kMamba1}) {
    constexpr int64_t kTokens = 32768;
    RecurrentProblem p(random, kind, {kTokens, 1, 1, 8, 4}, 2);
    for (Values* decays : {&p.g, &p.a}) RecurrentProblem::Fill(*decays, -1.003e-4);
    RecurrentProblem::Fill(p.rates, p.IsScan() ? 0.5 : 1e-4);
    p.scan.dt_bias = nullptr;
    const Row exact = p.Expected().pool[0];
    const double bound =
        kRecurrenceBound / 2 *
        std::sqrt(std::inner_product(exact.begin(), exact.end(), exact.begin(), 0.0));

    // A token at a time, which is another kernel.
    RecurrentProblem one(random, kind, {1, 1, 1, 8, 4});
    one.a = p.a.As(SLUICE_F32);
    one.scan.dt_bias = nullptr;
    Paste(Crop(p.pool, 0, 1, 0, p.pool.cols()), one.pool, 0, 0);
    for (int64_t t = 0; t < kTokens; ++t) {
      for (const auto part : {&RecurrentProblem::k, &RecurrentProblem::v, &RecurrentProblem::g,
                              &RecurrentProblem::rates}) {
        std::copy_n((p.*part).Row(t), (p.*part).RowBytes(), (one.*part).Row(0));
      }
      ASSERT_EQ(one.Run(context), SLUICE_OK);
    }
    ASSERT_EQ(p.Run(context), SLUICE_OK);
    for (const Values* pool : {&p.pool, &one.pool}) {
      double error = 0;
      for (size_t i = 0; i < exact.size(); ++i) error += std::pow(RowOf(*pool, 0)[i] - exact[i], 2);
      EXPECT_LT(std::sqrt(error), bound) << "kind " << static_cast<int>(kind);
    }
  }
}

TEST_P(Recurrence, SequencesSwapForkAndStartAfreshInOnePool) {
  const int32_t starts[] = {0, 1, 18, 18, 22, 47, 49};
  const int32_t sources[] = {1, 0, 5, 0, -1, 11}, destinations[] = {0, 1, 2, 3, 4, 5};
  for (const Mixing kind : kMixings) {
    for (const int32_t snapshots : {1, 3}) {
      RecurrentProblem p(random, kind, {49, 4, 2, 20, 7}, 18, 1);
      p.states = {nullptr, nullptr, starts, sources, destinations, 6, snapshots, 6};
      ExpectWithinBound(p);
    }
  }
}

TEST_P(Recurrence, ThreadsChangeNoBit) {
  Context many(backend(), 7), one(backend(), 1);
  for (const Mixing kind : kMixings) {
    for (const int64_t tokens : {3, 30}) {
      const auto solved = [&](Context& on) {
        Random same(5);
        RecurrentProblem p(same, kind, {tokens, 8, 2, 70, 24});
        EXPECT_EQ(p.Run(on), SLUICE_OK);
        return p;
      };
      const RecurrentProblem a = solved(one), b = solved(many);
      EXPECT_TRUE(SameBits(a.out, b.out));
      EXPECT_TRUE(SameBits(a.pool, b.pool));
    }
  }
}

TEST_P(Recurrence, ANanReachesNoEarlierToken) {
  for (const Mixing kind : kMixings) {
    for (const auto part : {&RecurrentProblem::v, &RecurrentProblem::k, &RecurrentProblem::rates}) {
      if (kind == Mixing::kConv && part != &RecurrentProblem::v) continue;
      RecurrentProblem p(random, kind, {24, 1, 1, 4, 4});
      (p.*part).Set(17, 0, NAN);
      ASSERT_EQ(p.Run(context), SLUICE_OK);
      for (int64_t t = 0; t <= 17; ++t) EXPECT_EQ(std::isnan(p.out.Get(t, 0)), t == 17) << t;
    }
  }
}

TEST_P(Recurrence, AStrongDecayDoesNotOverflow) {
  RecurrentProblem p = Scalars(Mixing::kDelta, 64);
  RecurrentProblem::Fill(p.g, -3);
  RecurrentProblem::Fill(p.rates, 0.5);
  ASSERT_EQ(p.Run(context), SLUICE_OK);
  const Row out = ColumnOf(p.out);
  EXPECT_TRUE(Near({out[0], out[1], out[63]}, {0.5, 0.512447, 0.512765}, 1e-6));
  RecurrentProblem::Fill(p.g, -INFINITY);
  ASSERT_EQ(p.Run(context), SLUICE_OK);
  EXPECT_TRUE(Near(ColumnOf(p.out), Row(64, 0.5), 0));
}

#ifdef __x86_64__
TEST_P(Recurrence, AStateDecaysToZeroAndNotToSubnormals) {
  for (const Mixing kind : {Mixing::kDelta, Mixing::kKda, Mixing::kMamba2, Mixing::kMamba1}) {
    for (const int64_t tokens : {5, 20}) {
      RecurrentProblem p(random, kind, {tokens, 2, 1, 8, 8});
      RecurrentProblem::Fill(p.k, 0);
      RecurrentProblem::Fill(p.pool, 2e-38);
      for (Values* decays : {&p.g, &p.a}) RecurrentProblem::Fill(*decays, -0.2);
      RecurrentProblem::Fill(p.rates, 1);
      p.scan.dt_bias = nullptr;
      const unsigned modes = _mm_getcsr() & 0xFFC0;
      ASSERT_EQ(p.Run(context), SLUICE_OK);
      EXPECT_TRUE(Near(RowOf(p.pool, 0), Row(p.pool.cols()), 0));
      EXPECT_EQ(_mm_getcsr() & 0xFFC0, modes);
    }
  }
}
#endif

TEST_P(Recurrence, HeadsGoToTheirOwnGroup) {
  for (const Mixing kind : {Mixing::kMamba2, Mixing::kDelta}) {
    RecurrentProblem p = Scalars(kind, 1, 4, 2);
    p.q.Set(0, 1, 10);
    if (p.IsScan()) RecurrentProblem::Fill(p.rates, std::log(std::expm1(1.0)));
    p.delta.tiled = 1;
    ASSERT_EQ(p.Run(context), SLUICE_OK);
    EXPECT_TRUE(Near(RowOf(p.out, 0), p.IsScan() ? Row{1, 1, 10, 10} : Row{1, 10, 1, 10}, 1e-5));
  }
}

TEST_P(Recurrence, SnapshotsCountBackAndLaterSlotsStayUnwritten) {
  RecurrentProblem p = Scalars(Mixing::kDelta, 3, 1, 1, 5);
  RecurrentProblem::Fill(p.pool, 6);
  RecurrentProblem::Fill(p.rates, 0.5);
  p.v.Set(0, 0, 2), p.v.Set(1, 0, 10), p.v.Set(2, 0, 19);
  p.states.snapshots = 5;
  p.states.snapshot_rows = 1;
  ASSERT_EQ(p.Run(context), SLUICE_OK);
  EXPECT_TRUE(Near(ColumnOf(p.pool), {13, 7, 4, 6, 6}, 0));
}

TEST_P(Recurrence, AConvolutionTakesFewerTokensThanItsState) {
  const Values shared = OneRow({1, 2, 3}), pool(SLUICE_F32, 1, 3), out(SLUICE_F32, 1, 1);
  const sluice_matrix &from = shared, &to = pool;
  context.CausalConv({&to, &from, nullptr, nullptr, nullptr, 1, 0, 0}, OneRow({1000, 100, 10, 1}),
                     OneRow({4}), out);
  EXPECT_EQ(out.Get(0, 0), 1234);
  EXPECT_TRUE(Near(RowOf(pool, 0), {2, 3, 4}, 0));
  EXPECT_TRUE(Near(RowOf(shared, 0), {1, 2, 3}, 0));
}

TEST_P(Recurrence, TheNormsEpsilonIsUnderTheRoot) {
  RecurrentProblem p(random, Mixing::kDelta, {1, 1, 1, 1, 4});
  p.k = OneRow({3e-4f, 4e-4f, 0, 0});
  RecurrentProblem::Fill(p.pool, 0);
  for (Values* ones : {&p.v, &p.rates}) RecurrentProblem::Fill(*ones, 1);
  ASSERT_EQ(p.Run(context), SLUICE_OK);
  EXPECT_TRUE(Near(RowOf(p.pool, 0), {0.268328, 0.357771, 0, 0}, 1e-6));
}

TEST_P(Recurrence, BadRowsAndSizesAreRefusedAndNothingIsWritten) {
  const int32_t past[] = {0, 4}, below[] = {-2, 0}, same[] = {1, 1}, falling[] = {0, 5, 4};
  const struct {
    sluice_states states;
    const char* message;
  } cases[] = {
      {{nullptr, nullptr, nullptr, past, nullptr, 2, 0, 0}, "the source of sequence 1 is 4"},
      {{nullptr, nullptr, nullptr, below, nullptr, 2, 0, 0}, "the source of sequence 0 is -2"},
      {{nullptr, nullptr, nullptr, nullptr, past, 2, 0, 0}, "to row 4, but pool has 4 rows"},
      {{nullptr, nullptr, nullptr, nullptr, same, 2, 0, 0}, "0 and 1 would both write row 1"},
      {{nullptr, nullptr, nullptr, nullptr, nullptr, 2, 2, 1}, "would both write row 1"},
      {{nullptr, nullptr, nullptr, nullptr, nullptr, 2, 2, 3}, "snapshot 1 to row 4"},
      {{nullptr, nullptr, nullptr, nullptr, nullptr, 2, 2, 0}, "snapshot_rows is 0"},
      {{nullptr, nullptr, falling, nullptr, nullptr, 2, 0, 0}, "starts[2] is 4"},
      {{nullptr, nullptr, nullptr, nullptr, nullptr, 3, 0, 0}, "cannot share 4 tokens equally"},
  };
  for (const Mixing kind : kMixings) {
    RecurrentProblem p(random, kind, {4, 2, 1, 5, 3}, 4);
    const Values before = p.pool.As(SLUICE_F32);
    const sluice_heads x = RecurrentProblem::HeadsOf(p.v, 2);
    EXPECT_TRUE(Refused(p.Run(context, x, x), "out overlaps"));
    for (const auto& bad : cases) {
      p.states = bad.states;
      EXPECT_TRUE(Refused(p.Run(context), bad.message));
    }
    EXPECT_TRUE(SameBits(p.pool, before));
    p.pool = Values(SLUICE_F32, 4, 29);
    EXPECT_TRUE(Refused(p.Run(context), "pool has 29 columns, but a state has 30 values"));
    EXPECT_TRUE(p.out.Untouched());
  }
}

SLUICE_SUITE(RecurrenceBackend);

TEST_P(RecurrenceBackend, IsTheCpu) {
  for (const Mixing kind : kMixings) {
    const RecurrentProblem p(random, kind, {2, 2, 1, 4, 4});
    EXPECT_EQ(p.Run(context), IsGpu(backend()) ? SLUICE_UNSUPPORTED : SLUICE_OK);
  }
}

}  // namespace
}  // namespace sluice::test
