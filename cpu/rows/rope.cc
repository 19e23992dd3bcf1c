// RoPE, in two steps. A token's cosines and sines are computed once, and serve every head of every
// layer.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "cpu/rows/pieces.h"
#include "cpu/rows/steps.h"

namespace sluice::cpu {
namespace {

constexpr size_t kAxes = 4;
constexpr size_t kValuesPerAngle = 64;  // a sine and a cosine take as long as reading this many

// Real is double, or float for llama.cpp's angles. Those follow its steps exactly, since each
// rounding shows at a large position.
template <class Real>
class Angles {
 public:
  Angles(const sluice_angle_options& options, size_t pairs)
      : options_(options),
        pairs_(pairs),
        period_(std::accumulate(options.sections, options.sections + kAxes, size_t{0})),
        magnitude_(options.magnitude) {
    const bool restarts = period_ != 0 && options.section_order == SLUICE_SECTIONS_RESTARTING;
    const auto width = static_cast<Real>(restarts ? pairs : 2 * pairs);
    step_ = std::pow(Real{options.base}, -2 / width);
    if (options.yarn == 0) return;
    magnitude_ *= 1 + Real{0.1f} * std::log(1 / Real{options.position_scale});
    // The pair that turns that many times in the original context.
    const auto pair_at = [&](Real turns) {
      const auto context = static_cast<Real>(options.yarn_context);
      return width * std::log(context / (turns * 2 * static_cast<Real>(kPi))) /
             (2 * std::log(Real{options.base}));
    };
    const Real fast = pair_at(options.beta_fast), slow = pair_at(options.beta_slow);
    ramp_begin_ = std::max<Real>(0, options.yarn_unrounded != 0 ? fast : std::floor(fast));
    ramp_end_ = std::min(width - 1, options.yarn_unrounded != 0 ? slow : std::ceil(slow));
  }

  // The token's position on axis a is positions[a * stride].
  void Write(const int32_t* positions, size_t stride, float* out) const {
    Real start[kAxes] = {}, angles[kAxes];
    for (size_t axis = 0; axis < (period_ != 0 ? kAxes : 1); ++axis) {
      start[axis] = static_cast<Real>(positions[axis * stride]);
    }
    std::copy_n(start, kAxes, angles);
    for (size_t pair = 0; pair < pairs_; ++pair) {
      const Place place = PlaceOf(pair);
      if (place.restarts) angles[place.axis] = start[place.axis];
      const float* factors = options_.frequency_factors;
      const Real angle =
          Stretch(pair, angles[place.axis] / (factors != nullptr ? factors[pair] : 1));
      out[pair] = static_cast<float>(std::cos(angle) * magnitude_);
      out[pairs_ + pair] = static_cast<float>(std::sin(angle) * magnitude_);
      for (Real& next : angles) next *= step_;
    }
  }

 private:
  static constexpr double kPi = 3.141592653589793;

  struct Place {
    size_t axis;
    bool restarts;
  };

  Place PlaceOf(size_t pair) const {
    if (period_ == 0) return {0, false};
    const auto size = [&](size_t axis) { return static_cast<size_t>(options_.sections[axis]); };
    size_t at = pair % period_;
    if (options_.section_order == SLUICE_SECTIONS_INTERLEAVED) {
      return {at < 3 * size(at % 3) ? at % 3 : 3, false};
    }
    size_t axis = 0;
    while (at >= size(axis)) at -= size(axis++);
    return {axis, at == 0 && options_.section_order == SLUICE_SECTIONS_RESTARTING};
  }

  // YaRN leaves the fast pairs as they are, scales the slow ones, and mixes those between.
  Real Stretch(size_t pair, Real angle) const {
    const Real scaled = options_.position_scale * angle;
    if (options_.yarn == 0) return scaled;
    const Real along =
        (static_cast<Real>(pair) - ramp_begin_) / std::max(Real{0.001f}, ramp_end_ - ramp_begin_);
    const Real kept = (1 - std::clamp<Real>(along, 0, 1)) * options_.yarn;
    return scaled * (1 - kept) + angle * kept;
  }

  sluice_angle_options options_;
  size_t pairs_;
  size_t period_;  // pairs in all the sections; 0 if there are none
  Real magnitude_;
  Real step_;  // from one pair's frequency to the next's
  Real ramp_begin_ = 0;
  Real ramp_end_ = 0;
};

template <class Real>
void WriteAngles(Queue& queue, const sluice_angle_options& options, const int32_t* positions,
                 const Matrix& out) {
  const Angles<Real> angles(options, out.cols / 2);
  queue.ForEach(out.rows, out.cols / 2 * kValuesPerAngle, [=](size_t token) {
    angles.Write(positions + token, out.rows, reinterpret_cast<float*>(out.Row(token)));
  });
}

void RotateHead(const Target& target, const Rope& rope, size_t token, size_t head) {
  const int64_t slot = rope.slots.count != 0 ? rope.slots.rows[token] : static_cast<int64_t>(token);
  if (slot < 0) return;
  const size_t size = rope.x.size, pairs = rope.angles.cols / 2, end = rope.first + 2 * pairs;
  Floats<kMaxRopeSize> x(target, {rope.x.Vector(token, head), 1, size, 0, rope.x.dtype});
  Floats<kMaxRopeSize> out(target, {rope.out.Vector(slot, head), 1, size, 0, rope.out.dtype});
  const float* from = x.Read();
  float* to = out.data();
  if (to != from) {
    std::copy(from, from + rope.first, to);
    std::copy(from + end, from + size, to + end);
  }
  const auto* cosines = reinterpret_cast<const float*>(rope.angles.Row(token));
  const RotateKernel rotate =
      rope.halves ? target.rows->rotate_halves : target.rows->rotate_neighbours;
  rotate(from + rope.first, cosines, cosines + pairs, to + rope.first, pairs);
  out.Write();
}

}  // namespace

void RunAngles(Queue& queue, const sluice_angle_options& options, const int32_t* positions,
               const Matrix& out) {
  if (options.chained != 0) return WriteAngles<float>(queue, options, positions, out);
  WriteAngles<double>(queue, options, positions, out);
}

void RunRope(Queue& queue, const Rope& rope) {
  const auto check = [slots = rope.slots] { slots.Check("slots", /*may_skip=*/true); };
  queue.ForEach(rope.x.tokens * rope.x.heads, rope.x.size, check,
                [=, &target = queue.target](size_t i) {
                  RotateHead(target, rope, i / rope.x.heads, i % rope.x.heads);
                });
}

}  // namespace sluice::cpu
