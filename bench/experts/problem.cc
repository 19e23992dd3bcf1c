#include "bench/experts/problem.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <numeric>

#include "bench/bench.h"

namespace sluice::bench {

using test::Values;

namespace {

// Every expert has the same values, which take long to generate.
Values AllExperts(const ExpertShape& shape, int64_t outputs, int64_t inputs) {
  test::Random random(1);
  const Values one = Values::Gaussian(random, shape.dtype, outputs, inputs, 0.02f);
  Values stack(shape.dtype, shape.experts * outputs, inputs);
  for (int32_t i = 0; i < shape.experts; ++i) {
    std::memcpy(stack.Row(i * outputs), one.Row(0), outputs * one.RowBytes());
  }
  return stack;
}

}  // namespace

ExpertSource::ExpertSource(const ExpertShape& shape)
    : ExpertShape(shape),
      gate(AllExperts(shape, hidden, width)),
      up(AllExperts(shape, hidden, width)),
      down(AllExperts(shape, width, hidden)) {}

Batch::Batch(const ExpertShape& shape, int64_t tokens)
    : x(SLUICE_F32, 0, 0),
      out(SLUICE_F32, tokens, shape.width),
      weights(tokens * shape.per_token, 1.0f / static_cast<float>(shape.per_token)),
      experts_(shape.experts) {
  test::Random random(tokens);
  x = Values::Gaussian(random, SLUICE_F32, tokens, shape.width);
  std::vector<int32_t> deck(experts_);
  std::iota(deck.begin(), deck.end(), 0);
  // Experts are numbered as they are first drawn, so that NextRouting can move past them all.
  std::vector<int32_t> number(experts_, -1);
  for (int64_t token = 0; token < tokens; ++token) {
    for (int64_t j = 0; j < shape.per_token; ++j) {
      std::swap(deck[j], deck[j + random.Below(experts_ - j)]);
      if (number[deck[j]] < 0) number[deck[j]] = experts_named_++;
      chosen_.push_back(number[deck[j]]);
    }
  }
}

const int32_t* Batch::NextRouting() {
  for (int32_t& expert : chosen_) expert = (expert + experts_named_) % experts_;
  return chosen_.data();
}

ExpertLayer ExpertsOnSluice(const ExpertSource& source) {
  const auto load = [&](const Values& all) {
    return std::make_shared<Stack>(
        AllThreads(), all.Slice(0, all.rows() / source.experts, 0, all.cols()), source.experts, 0,
        nullptr, SLUICE_BORROW, SLUICE_PRECISION_FAST);
  };
  return [gate = load(source.gate), up = load(source.up), down = load(source.down),
          per_token = source.per_token](Batch& batch) {
    AllThreads().Experts(SLUICE_SILU, gate.get(), *up, *down,
                         {per_token, batch.NextRouting(), batch.weights.data()}, batch.x,
                         batch.out);
  };
}

}  // namespace sluice::bench
