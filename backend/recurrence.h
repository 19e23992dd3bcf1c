// The recurrences of hybrid models, and the states that they keep, after their checks.
#ifndef SLUICE_BACKEND_RECURRENCE_H_
#define SLUICE_BACKEND_RECURRENCE_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "backend/attention.h"
#include "backend/matrix.h"

namespace sluice {

// As sluice_states. Its arrays are read, and checked, only when the call runs.
struct States {
  size_t FirstToken(size_t i) const {
    return starts != nullptr ? starts[i] : i * (tokens / sequences);
  }
  size_t TokensOf(size_t i) const { return FirstToken(i + 1) - FirstToken(i); }
  int64_t Source(size_t i) const {
    return sources != nullptr ? sources[i] : static_cast<int64_t>(i);
  }
  int64_t Destination(size_t i) const {
    return destinations != nullptr ? destinations[i] : static_cast<int64_t>(i);
  }

  Matrix pool;
  Matrix initial;  // `pool` itself, or apart from it
  size_t sequences;
  size_t tokens;  // of them all
  const int32_t* starts;
  const int32_t* sources;
  const int32_t* destinations;
  size_t snapshots;  // at least 1
  size_t snapshot_rows;
};

// The delta rule, or the scan in its terms: C is q, B is k and x is v. All are f32.
struct Recurrence {
  size_t GroupSize() const { return v.heads / k.heads; }
  // The heads that share a key head are its group.
  size_t HeadOf(size_t key_head, size_t member) const {
    return tiled ? member * k.heads + key_head : key_head * GroupSize() + member;
  }

  Heads q, k, v, out;
  Matrix rates;  // beta or dt, for each token and head
  States states;
  bool is_scan = false;
  bool tiled = false;

  // Only for the delta rule.
  Heads g = {};
  float scale = 1;
  bool normalise = false;
  float epsilon = 0;

  // Only for the scan.
  Matrix a = {};
  const float* dt_bias = nullptr;
  const float* skip = nullptr;
};

struct Convolution {
  Matrix taps, x, out;
  const float* bias;
  bool silu;
  States states;
};

}  // namespace sluice

#endif  // SLUICE_BACKEND_RECURRENCE_H_
