// A call of the delta rule, the scan or the convolution, and its result in float64.
#ifndef SLUICE_TESTS_RECURRENT_PROBLEM_H_
#define SLUICE_TESTS_RECURRENT_PROBLEM_H_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "sluice/sluice.hpp"
#include "tests/support/exact.h"
#include "tests/support/values.h"

namespace sluice::test {

inline constexpr double kRecurrenceBound = 2e-5;

enum class Mixing : uint8_t { kDelta, kKda, kMamba2, kMamba1, kConv };
inline constexpr Mixing kMixings[] = {Mixing::kDelta, Mixing::kKda, Mixing::kMamba2,
                                      Mixing::kMamba1, Mixing::kConv};

// A convolution has heads * values channels, and keys + 1 taps.
struct MixerShape {
  int64_t tokens, heads, key_heads, values, keys;
};

struct RecurrentProblem {
  // Rows have this many unused floats after them.
  RecurrentProblem(Random& random, Mixing mixing, const MixerShape& sizes, int64_t pool_rows = 1,
                   int64_t padding = 0)
      : kind(mixing),
        shape(sizes),
        q(Gaussian(random, sizes.key_heads * sizes.keys, padding)),
        k(Gaussian(random, sizes.key_heads * sizes.keys, padding)),
        v(Gaussian(random, width(), padding)),
        g(Gaussian(random, sizes.heads * (kind == Mixing::kKda ? sizes.keys : 1), padding)),
        rates(Gaussian(random, sizes.heads, padding)),
        a(Values::Gaussian(random, SLUICE_F32, kind == Mixing::kConv ? width() : sizes.heads,
                           kind == Mixing::kConv     ? sizes.keys + 1
                           : kind == Mixing::kMamba1 ? sizes.keys
                                                     : 1,
                           1, padding)),
        biases(Values::Gaussian(random, SLUICE_F32, 2, std::max(width(), sizes.heads))),
        pool(Values::Gaussian(random, SLUICE_F32, pool_rows, width() * sizes.keys, 1, padding)),
        out(SLUICE_F32, sizes.tokens, width(), padding) {
    // Some heads forget in a token, and some in thousands.
    const auto decay = [](double x) { return -std::exp(2 * x - 3); };
    Transform(g, decay);
    if (IsScan()) Transform(a, decay);
    if (!IsScan()) Transform(rates, [](double x) { return 1 / (1 + std::exp(-x)); });
    delta.normalise = 1;
    delta.epsilon = 1e-6f;
    scan.dt_bias = conv.bias = biases.floats();
    scan.skip = biases.floats() + biases.cols();
    conv.silu = 1;
    states.sequences = 1;
  }

  template <class Function>
  static void Transform(Values& values, const Function& f) {
    for (int64_t row = 0; row < values.rows(); ++row) {
      auto* x = reinterpret_cast<float*>(values.Row(row));
      for (int64_t i = 0; i < values.cols(); ++i) x[i] = static_cast<float>(f(x[i]));
    }
  }
  static void Fill(Values& values, double value) {
    Transform(values, [=](double /*old*/) { return value; });
  }

  int64_t width() const { return shape.heads * shape.values; }
  bool IsScan() const { return kind == Mixing::kMamba1 || kind == Mixing::kMamba2; }

  static sluice_heads HeadsOf(const sluice_matrix& m, int64_t heads) {
    return HeadsView(m.data, m.rows, heads, m.cols / heads, m.row_bytes, 0, m.dtype);
  }

  // With these views in place of v and out.
  sluice_status Run(Context& context, const sluice_heads& x, const sluice_heads& result) const {
    sluice_states with_pool = states;
    const sluice_matrix &rows = pool, &each = rates, &weights = a;
    with_pool.pool = &rows;
    const sluice_heads queries = HeadsOf(q, shape.key_heads), keys = HeadsOf(k, shape.key_heads);
    const sluice_heads gate = HeadsOf(g, shape.heads);
    if (kind == Mixing::kConv) {
      const auto flat = [&](const sluice_heads& h) {
        sluice_matrix m = View(h.data, h.tokens, h.size * shape.heads, h.token_bytes, h.dtype);
        m.memory = h.memory;
        return m;
      };
      const sluice_matrix in = flat(x), to = flat(result);
      return sluice_causal_conv(context.get(), &conv, &with_pool, &weights, &in, &to);
    }
    return IsScan() ? sluice_selective_scan(context.get(), &scan, &with_pool, &x, &each, &weights,
                                            &keys, &queries, &result)
                    : sluice_delta_rule(context.get(), &delta, &with_pool, &queries, &keys, &x,
                                        &gate, &each, &result);
  }
  sluice_status Run(Context& context) const {
    return Run(context, HeadsOf(v, shape.heads), HeadsOf(out, shape.heads));
  }

  struct Exact {
    std::vector<Row> out, pool;
  };

  // Before the call, since that changes the pool.
  Exact Expected() const {
    Exact exact;
    for (int64_t row = 0; row < pool.rows(); ++row) exact.pool.push_back(RowOf(pool, row));
    for (int32_t i = 0; i < states.sequences; ++i) {
      const int64_t end = states.starts != nullptr ? states.starts[i + 1]
                                                   : (i + 1) * shape.tokens / states.sequences;
      const int64_t source = states.sources != nullptr ? states.sources[i] : i;
      const int64_t destination = states.destinations != nullptr ? states.destinations[i] : i;
      Row state = source < 0 ? Row(pool.cols()) : RowOf(pool, source);
      for (auto t = static_cast<int64_t>(exact.out.size()); t < end; ++t) {
        exact.out.push_back(kind == Mixing::kConv ? Convolve(t, state) : Recur(t, state));
        if (end - 1 - t < std::max(states.snapshots, 1)) {
          exact.pool[destination + (end - 1 - t) * states.snapshot_rows] = state;
        }
      }
    }
    return exact;
  }

  Mixing kind;
  MixerShape shape;
  Values q, k, v, g, rates;
  Values a;  // or the taps
  Values biases, pool, out;
  sluice_states states = {};
  sluice_delta_options delta = Defaults<sluice_delta_options>();
  sluice_scan_options scan = Defaults<sluice_scan_options>();
  sluice_conv_options conv = Defaults<sluice_conv_options>();

 private:
  Values Gaussian(Random& random, int64_t cols, int64_t padding) const {
    return Values::Gaussian(random, SLUICE_F32, shape.tokens, cols, 1, padding);
  }

  Row Convolve(int64_t t, Row& state) const {
    Row result(width());
    for (int64_t c = 0; c < width(); ++c) {
      double* past = &state[c * shape.keys];
      double sum =
          (conv.bias != nullptr ? conv.bias[c] : 0) + double{v.Get(t, c)} * a.Get(c, shape.keys);
      for (int64_t j = 0; j < shape.keys; ++j) sum += past[j] * a.Get(c, j);
      std::rotate(past, past + 1, past + shape.keys);
      past[shape.keys - 1] = v.Get(t, c);
      result[c] = conv.silu != 0 ? sum / (1 + std::exp(-sum)) : sum;
    }
    return result;
  }

  Row Key(const Values& of, int64_t t, int64_t head, double scale) const {
    const bool tiled = !IsScan() && delta.tiled != 0;
    const int64_t shared = tiled ? head % shape.key_heads : head / (shape.heads / shape.key_heads);
    Row key(shape.keys);
    double squares = delta.epsilon;
    for (int64_t i = 0; i < shape.keys; ++i) {
      key[i] = of.Get(t, shared * shape.keys + i);
      squares += key[i] * key[i];
    }
    if (IsScan()) return key;
    for (double& value : key) value *= scale / (delta.normalise != 0 ? std::sqrt(squares) : 1);
    return key;
  }

  Row Recur(int64_t t, Row& state) const {
    Row result(width()), decay(shape.keys);
    for (int64_t h = 0; h < shape.heads; ++h) {
      const Row key = Key(k, t, h, 1);
      const Row query = Key(q, t, h, delta.scale != 0 ? delta.scale : 1 / std::sqrt(shape.keys));
      double rate = rates.Get(t, h);
      if (IsScan())
        rate = std::log1p(std::exp(rate + (scan.dt_bias != nullptr ? scan.dt_bias[h] : 0)));
      for (int64_t i = 0; i < shape.keys; ++i) {
        decay[i] = std::exp(IsScan() ? rate * a.Get(h, i % a.cols())
                                     : g.Get(t, kind == Mixing::kKda ? h * shape.keys + i : h));
      }
      for (int64_t row = h * shape.values; row < (h + 1) * shape.values; ++row) {
        double* m = &state[row * shape.keys];
        double change = v.Get(t, row);
        if (IsScan() && scan.skip != nullptr) result[row] = scan.skip[h] * change;
        for (int64_t i = 0; i < shape.keys; ++i) {
          m[i] *= decay[i];
          if (!IsScan()) change -= m[i] * key[i];
        }
        for (int64_t i = 0; i < shape.keys; ++i) {
          m[i] += rate * change * key[i];
          result[row] += m[i] * query[i];
        }
      }
    }
    return result;
  }
};

}  // namespace sluice::test

#endif  // SLUICE_TESTS_RECURRENT_PROBLEM_H_
