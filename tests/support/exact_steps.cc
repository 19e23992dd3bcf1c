#include "tests/support/exact_steps.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

namespace sluice::test {
namespace {

double Or(double value, double absent) { return value != 0 ? value : absent; }

double SumOf(const Row& x) { return std::accumulate(x.begin(), x.end(), 0.0); }

// The indices of the `count` largest keys.
std::vector<int32_t> Best(const Row& keys, int64_t count, double& margin) {
  std::vector<int32_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return keys[a] > keys[b]; });
  for (int64_t i = 0; i < count && i + 1 < static_cast<int64_t>(keys.size()); ++i) {
    margin = std::min(margin, keys[order[i]] - keys[order[i + 1]]);
  }
  order.resize(count);
  return order;
}

}  // namespace

Row ExactNorm(Row x, bool centred, const NormOptions& options) {
  const auto count = static_cast<double>(x.size());
  const double mean = centred ? SumOf(x) / count : 0;
  for (double& value : x) value -= mean;
  const double spread = std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / count;
  for (size_t i = 0; i < x.size(); ++i) {
    x[i] *=
        (options.weight != nullptr ? options.weight[i] : 1) / std::sqrt(spread + options.epsilon);
    x[i] += options.bias != nullptr ? options.bias[i] : 0;
  }
  return x;
}

Row ExactAngles(const sluice_angle_options& o, const int32_t (&position)[4], int64_t pairs) {
  // The axis of each pair of one period, and its place in its section.
  std::vector<int> axes, places;
  for (int axis = 0; axis < 4; ++axis) {
    for (int place = 0; place < o.sections[axis]; ++place)
      axes.push_back(axis), places.push_back(place);
  }
  for (size_t i = 0; o.section_order == SLUICE_SECTIONS_INTERLEAVED && i < axes.size(); ++i) {
    axes[i] = static_cast<int>(i / 3) < o.sections[i % 3] ? static_cast<int>(i % 3) : 3;
  }
  const bool restarts = !axes.empty() && o.section_order == SLUICE_SECTIONS_RESTARTING;
  const double base = Or(o.base, 1e4), scale = Or(o.position_scale, 1);
  const double span = static_cast<double>(pairs) / (restarts ? 2 : 1);
  const auto pair_that_turns = [&](double times) {
    return span * std::log(o.yarn_context / (times * 2 * std::acos(-1))) / std::log(base);
  };
  Row out(2 * pairs);
  for (int64_t i = 0; i < pairs; ++i) {
    const auto pair = static_cast<double>(i);
    double angle = position[axes.empty() ? 0 : axes[i % axes.size()]] *
                   std::pow(base, -(restarts ? places[i % axes.size()] : pair) / span);
    if (o.frequency_factors != nullptr) angle /= o.frequency_factors[i];
    double magnitude = Or(o.magnitude, 1), kept = 0;
    if (o.yarn != 0) {
      double low = pair_that_turns(Or(o.beta_fast, 32)), high = pair_that_turns(Or(o.beta_slow, 1));
      if (o.yarn_unrounded == 0) low = std::floor(low), high = std::ceil(high);
      low = std::max(low, 0.0), high = std::min(high, 2 * span - 1);
      kept = 1 - std::clamp((pair - low) / std::max(high - low, 1e-3), 0.0, 1.0);
      magnitude *= 1 - std::log(scale) / 10;
    }
    angle *= kept + (1 - kept) * scale;
    out[i] = magnitude * std::cos(angle);
    out[pairs + i] = magnitude * std::sin(angle);
  }
  return out;
}

Row ExactRope(Row x, const Row& angles, const sluice_rope_options& options) {
  const size_t pairs = angles.size() / 2;
  for (size_t i = 0; i < pairs; ++i) {
    const size_t a = options.first + (options.neox != 0 ? i : 2 * i);
    const size_t b = a + (options.neox != 0 ? pairs : 1);
    const double first = x[a] * angles[i] - x[b] * angles[pairs + i];
    x[b] = x[a] * angles[pairs + i] + x[b] * angles[i];
    x[a] = first;
  }
  return x;
}

Chosen ExactRoute(const Row& logits, int64_t per_token, const sluice_route_options& options) {
  const bool sigmoid = options.scoring == SLUICE_SCORE_SIGMOID;
  Row scores = logits;
  for (double& score : scores) score = sigmoid ? 1 / (1 + std::exp(-score)) : std::exp(score);
  const double total = sigmoid ? 1 : SumOf(scores);
  for (double& score : scores) score /= total;
  Row keys = scores;
  for (size_t i = 0; options.bias != nullptr && i < keys.size(); ++i) keys[i] += options.bias[i];

  Chosen chosen{{}, {}, 1};
  if (options.groups > 1) {
    const int64_t size = static_cast<int64_t>(keys.size()) / options.groups;
    Row groups;
    for (auto first = keys.begin(); first != keys.end(); first += size) {
      Row members(first, first + size);
      std::sort(members.begin(), members.end(), std::greater<>());
      members.resize(options.group_terms != 0 ? options.group_terms : 2);
      groups.push_back(SumOf(members));
    }
    Row kept(keys.size(), -1e30);
    for (const int32_t group : Best(groups, options.kept_groups, chosen.margin)) {
      std::copy_n(keys.begin() + group * size, size, kept.begin() + group * size);
    }
    keys = kept;
  }
  chosen.experts = Best(keys, per_token, chosen.margin);
  for (const int32_t expert : chosen.experts) chosen.weights.push_back(scores[expert]);
  const double sum = options.renormalise != 0 ? SumOf(chosen.weights) : 1;
  for (double& weight : chosen.weights) weight *= Or(options.scale, 1) / sum;
  return chosen;
}

}  // namespace sluice::test
