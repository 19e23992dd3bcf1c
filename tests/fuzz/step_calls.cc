// The calls of the small steps between layers, made at once or from a recording.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "tests/attention_problem.h"
#include "tests/fuzz/call.h"
#include "tests/recurrent_problem.h"
#include "tests/support/exact_steps.h"

namespace sluice::test {

sluice_status Call::NowOrReplayed(const std::function<sluice_status()>& call) {
  UseCpu();
  if (Below(2) == 0) return call();
  sluice_status status = SLUICE_OK;
  const Recording recording = context_.Record([&] { status = call(); });
  Require(sluice_replay(context_.get(), recording.get()) == SLUICE_OK, "a recording replays");
  return status;
}

sluice_status Call::Norm() {
  const bool centred = Below(2) == 1, adds = Below(2) == 1;
  const Values x = Input(FloatType(), Size(Below(8) == 1 ? 9000 : 300));
  const Values y = Input(FloatType(), x.cols()), out(FloatType(), rows_, x.cols(), Size(3));
  const Values affine = Values::Gaussian(random_, SLUICE_F32, 2, x.cols());
  sluice_matrix a = x, b = y, c = out;
  adds ? Spoil({&a, &b, &c}) : Spoil({&a, &c});
  const NormOptions norm{1e-3, Below(2) == 1 ? affine.floats() : nullptr,
                         Below(2) == 1 ? affine.floats() + x.cols() : nullptr};
  const sluice_norm_options options{sizeof(options),     norm.weight, norm.bias,
                                    adds ? &b : nullptr, nullptr,     norm.epsilon};
  const sluice_status status = NowOrReplayed([&] {
    return (centred ? sluice_layer_norm : sluice_rms_norm)(context_.get(), &options, &a, &c);
  });
  return Judge(status, out, kNormBound, [&](int64_t row) {
    Row values = RowOf(x, row);
    for (int64_t i = 0; adds && i < x.cols(); ++i) values[i] = x.Get(row, i) + y.Get(row, i);
    return ExactNorm(values, centred, norm);
  });
}

sluice_status Call::Arithmetic() {
  const Values x = Input(FloatType(), Size(5000)), y = Input(FloatType(), x.cols());
  const Values out(FloatType(), rows_, x.cols(), Size(3));
  const bool adds = Below(2) == 1, one_row = Below(2) == 1 && rows_ != 0 && fault_ == kNoFault;
  const float factor = random_.Gaussian(), cap = Below(2) == 1 ? 0.7f : 0;
  sluice_matrix a = x, b = one_row ? y.Slice(0, 1, 0, y.cols()) : y, c = out;
  Spoil({&a, &c});
  const sluice_status status = NowOrReplayed([&] {
    return adds ? sluice_add(context_.get(), &a, &b, &c)
                : sluice_scale(context_.get(), factor, cap, &a, &c);
  });
  return Judge(status, out, 1e-6, [&](int64_t row) {
    Row values = RowOf(x, row);
    for (int64_t i = 0; i < x.cols(); ++i) {
      const double z = values[i] * factor;
      values[i] = adds       ? values[i] + y.Get(one_row ? 0 : row, i)
                  : cap != 0 ? cap * std::tanh(z / cap)
                             : z;
    }
    return values;
  });
}

sluice_status Call::Rope() {
  const int64_t tokens = rows_, heads = 1 + Size(3), pairs = Size(70);
  auto turning = Defaults<sluice_angle_options>();
  if (Below(2) == 1) turning.position_scale = 0.25f;
  if (Below(2) == 1) turning.yarn = 1, turning.yarn_context = 4096;
  if (Below(2) == 1) {
    for (int32_t& section : turning.sections) section = static_cast<int32_t>(Below(12));
    turning.section_order = static_cast<sluice_section_order>(Below(3));
  }
  std::vector<int32_t> positions(4 * tokens);
  for (int32_t& position : positions) position = static_cast<int32_t>(random_.Below(1 << 20)) - 9;
  const auto options =
      sluice_rope_options{sizeof(sluice_rope_options), nullptr, static_cast<int32_t>(Below(2)),
                          static_cast<int32_t>(Size(9))};
  const int64_t size = options.first + 2 * pairs + Size(9);
  rows_ *= heads;
  const HeadValues x{Input(FloatType(), size), tokens, heads};
  const HeadValues out{Values(FloatType(), rows_, size, Size(3)), tokens, heads};
  const Values table(SLUICE_F32, tokens, 2 * pairs, Size(3));
  sluice_heads from = x, to = out;
  SpoilHeads({&from, &to});
  const sluice_status status = NowOrReplayed([&] {
    context_.RopeAngles(positions.data(), table, turning);
    const sluice_matrix& angles = table;
    return sluice_rope(context_.get(), &options, &angles, &from, &to);
  });
  return Judge(status, out.values, kRopeBound, [&](int64_t row) {
    const int32_t* p = positions.data() + row / heads;
    const Row angles = ExactAngles(turning, {p[0], p[tokens], p[2 * tokens], p[3 * tokens]}, pairs);
    return ExactRope(RowOf(x.values, row), angles, options);
  });
}

sluice_status Call::Route() {
  auto options = Defaults<sluice_route_options>();
  options.scoring = static_cast<sluice_scoring>(Below(2));
  options.groups = static_cast<int32_t>(1 + Below(4));
  options.kept_groups = static_cast<int32_t>(1 + Below(options.groups));
  options.renormalise = static_cast<int32_t>(Below(2));
  options.scale = Below(2) == 1 ? 2.5f : 0;
  const int64_t size = 1 + Size(40),
                per_token = 1 + Size(std::min<int64_t>(size * options.kept_groups - 1, 7));
  const Values logits = Input(FloatType(), size * options.groups);
  const Values bias = Values::Gaussian(random_, SLUICE_F32, 1, logits.cols());
  if (Below(2) == 1) options.bias = bias.floats();
  const Values weights(SLUICE_F32, rows_, per_token);
  std::vector<int32_t> experts(rows_ * per_token);
  sluice_matrix a = logits;
  // Some other shapes and dtypes are valid logits too.
  if (fault_ != kNoFault) (fault_ % 2 == 0 ? a.rows : a.row_bytes) = -1 - Size(1000);
  const sluice_status status = NowOrReplayed([&] {
    return sluice_route(context_.get(), &options, &a, per_token, experts.data(),
                        const_cast<float*>(weights.floats()));
  });
  slack_ = 1e-3;
  return Judge(status, weights, kRouteBound, [&](int64_t row) {
    const Chosen chosen = ExactRoute(RowOf(logits, row), per_token, options);
    if (chosen.margin < 1e-6) return RowOf(weights, row);
    Require(
        std::equal(chosen.experts.begin(), chosen.experts.end(), experts.begin() + row * per_token),
        "the best experts are chosen");
    return chosen.weights;
  });
}

// Gathers the rows of a matrix in reverse, or scatters them so.
sluice_status Call::Table() {
  const Values x = Input(FloatType(), 1 + Size(600)), out(FloatType(), rows_, x.cols(), Size(3));
  Require(sluice_row_bytes(x.dtype(), x.cols()) == x.RowBytes(), "a row has its size");
  std::vector<int32_t> rows(rows_);
  std::iota(rows.rbegin(), rows.rend(), 0);
  sluice_matrix a = x, c = out;
  if (fault_ != kNoFault) (fault_ % 2 == 0 ? a.cols : c.cols) += 1 + Size(1000);
  const auto call = Below(2) == 1 ? sluice_gather : sluice_scatter;
  return Judge(NowOrReplayed([&] { return call(context_.get(), &a, rows.data(), &c); }), out, 0,
               [&](int64_t row) { return RowOf(x, rows[row]); });
}

// Sequences of any lengths start from any rows of one pool.
sluice_status Call::Recurrent() {
  const auto sequences = static_cast<int32_t>(1 + Below(3)),
             snapshots = static_cast<int32_t>(1 + Below(3));
  const int64_t key_heads = 1 + Size(2);
  const MixerShape shape{rows_, key_heads * (1 + Size(2)), key_heads, 1 + Size(40), 1 + Size(40)};
  const Mixing kind = kMixings[Below(std::size(kMixings))];
  RecurrentProblem p(random_, kind, shape, int64_t{sequences} * snapshots, Size(3));
  p.delta.tiled = static_cast<int32_t>(Below(2));
  std::vector<int32_t> starts = {0}, sources;
  for (int32_t i = 1; i <= sequences; ++i) {
    starts.push_back(static_cast<int32_t>(i == sequences ? rows_ : Size(rows_)));
    sources.push_back(static_cast<int32_t>(Size(p.pool.rows())) - 1);
  }
  std::sort(starts.begin(), starts.end());
  p.states = {nullptr, nullptr,   starts.data(), sources.data(),
              nullptr, sequences, snapshots,     sequences};
  const RecurrentProblem::Exact exact = p.Expected();
  sluice_heads x = RecurrentProblem::HeadsOf(p.v, shape.heads);
  sluice_heads out = RecurrentProblem::HeadsOf(p.out, shape.heads);
  if (fault_ != kNoFault) (fault_ % 2 == 0 ? x.size : out.tokens) += 1 + Size(1000);
  const sluice_status status = NowOrReplayed([&] { return p.Run(context_, x, out); });
  if (status == SLUICE_OK) {
    rows_ = p.pool.rows();
    Judge(status, p.pool, kRecurrenceBound, [&](int64_t row) { return exact.pool[row]; });
    rows_ = shape.tokens;
  }
  return Judge(status, p.out, kRecurrenceBound, [&](int64_t row) { return exact.out[row]; });
}

}  // namespace sluice::test
