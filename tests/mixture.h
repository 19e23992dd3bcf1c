// Generated experts and routings, and their results by other means than sluice_experts.
#ifndef SLUICE_TESTS_MIXTURE_H_
#define SLUICE_TESTS_MIXTURE_H_

#include <cstdint>
#include <deque>
#include <utility>
#include <vector>

#include "sluice/sluice.hpp"
#include "tests/support/exact.h"
#include "tests/support/layer.h"
#include "tests/support/values.h"

namespace sluice::test {

struct LoadedLayer {
  Layer layer;
  Weights weights;
};

struct Choices {
  // Each slot names any of `count` experts, or none. The weights are about 1 / per_token.
  static Choices Any(Random& random, int64_t tokens, int64_t per_token, size_t count) {
    Choices choices{per_token, {}, {}};
    for (int64_t slot = 0; slot < tokens * per_token; ++slot) {
      choices.experts.push_back(static_cast<int32_t>(random.Below(count + 1)) - 1);
      choices.weights.push_back((1 + random.Gaussian() / 2) / static_cast<float>(per_token));
    }
    return choices;
  }

  float WeightOf(int64_t slot) const { return weights.empty() ? 1 : weights[slot]; }

  // A token's weighted sum of result(expert), in float64.
  template <class Result>
  Row Mix(int64_t token, int64_t outputs, const Result& result) const {
    Row sum(outputs);
    for (int64_t slot = token * per_token; slot < (token + 1) * per_token; ++slot) {
      if (experts[slot] < 0) continue;
      const Row part = result(experts[slot]);
      for (int64_t i = 0; i < outputs; ++i) sum[i] += WeightOf(slot) * part[i];
    }
    return sum;
  }

  // From that token on.
  sluice_routing From(int64_t token = 0) const {
    return {per_token, experts.data() + token * per_token,
            weights.empty() ? nullptr : weights.data() + token * per_token};
  }

  int64_t per_token;
  std::vector<int32_t> experts;
  std::vector<float> weights;  // empty for all ones
};

class ExpertSet {
 public:
  struct Form {
    sluice_dtype dtype = SLUICE_F32;
    sluice_storage storage = SLUICE_PACK;
    sluice_precision precision = SLUICE_PRECISION_FULL;
  };

  ExpertSet(int64_t inputs, int64_t outputs) : inputs_(inputs), outputs_(outputs) {}

  void Add(LoadedLayer gate, LoadedLayer up, LoadedLayer down, bool gated) {
    const Member& added =
        members_.emplace_back(Member{std::move(gate), std::move(up), std::move(down), gated});
    table.push_back(
        Expert(gated ? &added.gate.weights : nullptr, added.up.weights, added.down.weights));
  }

  void Add(Context& context, Random& random, int64_t hidden, Form gate, Form up, Form down,
           bool gated = true) {
    const auto load = [&](Form form, int64_t outputs, int64_t inputs) {
      Layer layer(random, form.dtype, outputs, inputs, true);
      Weights weights = layer.Load(context, form.storage, form.precision);
      return LoadedLayer{std::move(layer), std::move(weights)};
    };
    LoadedLayer gates = load(gate, hidden, inputs_);
    LoadedLayer ups = load(up, hidden, inputs_);
    Add(std::move(gates), std::move(ups), load(down, outputs_, hidden), gated);
  }

  // Five experts that differ in every way. There must be a multiple of 32 inputs.
  void AddAssorted(Context& context, Random& random) {
    constexpr sluice_precision kFast = SLUICE_PRECISION_FAST;
    const Form q4{SLUICE_Q4_0, SLUICE_PACK, kFast}, q8{SLUICE_Q8_0, SLUICE_BORROW, kFast};
    const Form bf16{SLUICE_BF16, SLUICE_PACK, kFast}, f16{SLUICE_F16, SLUICE_BORROW};
    Add(context, random, 96, q4, q4, q8);
    Add(context, random, 45, f16, f16, f16);
    Add(context, random, 64, q8, {}, bf16);
    Add(context, random, 70, bf16, q8, {});
    Add(context, random, 32, {}, bf16, q4, false);
  }

  Values Run(Context& context, const Choices& choices, const Values& x) const {
    Values out(SLUICE_F32, x.rows(), outputs_);
    context.Experts(f, table, choices.From(), x, out, gating);
    return out;
  }

  // One token's result in float64.
  Row InFloat64(const Choices& choices, int64_t token, const Row& x) const {
    return choices.Mix(token, outputs_, [&](int32_t expert) {
      const Member& m = members_[expert];
      return ExactFfn([&](double v) { return Exact(f, v); }, m.gated ? &m.gate.layer : nullptr,
                      m.up.layer, m.down.layer, x, gating);
    });
  }

  // The definition in f32, with a call of sluice_ffn for each slot.
  Values SlotBySlot(Context& context, const Choices& choices, const Values& x) const {
    Values out(SLUICE_F32, x.rows(), outputs_);
    const Values result(SLUICE_F32, 1, outputs_);
    for (int64_t token = 0, slot = 0; token < x.rows(); ++token) {
      std::vector<float> sum(outputs_);
      for (int64_t j = 0; j < choices.per_token; ++j, ++slot) {
        if (choices.experts[slot] < 0) continue;
        const Member& m = members_[choices.experts[slot]];
        context.Ffn(f, m.gated ? &m.gate.weights : nullptr, m.up.weights, m.down.weights,
                    x.Slice(token, 1, 0, inputs_), result, gating);
        for (int64_t i = 0; i < outputs_; ++i)
          sum[i] += choices.WeightOf(slot) * result.floats()[i];
      }
      for (int64_t i = 0; i < outputs_; ++i) out.Set(token, i, sum[i]);
    }
    return out;
  }

  sluice_activation f = SLUICE_SILU;
  GateOptions gating;
  std::vector<sluice_expert> table;

 private:
  struct Member {
    LoadedLayer gate, up, down;
    bool gated;
  };

  int64_t inputs_;
  int64_t outputs_;
  std::deque<Member> members_;
};

}  // namespace sluice::test

#endif  // SLUICE_TESTS_MIXTURE_H_
