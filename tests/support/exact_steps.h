// Norms, RoPE and routers in float64, from their formulas. They share no code with the library.
#ifndef SLUICE_TESTS_SUPPORT_EXACT_STEPS_H_
#define SLUICE_TESTS_SUPPORT_EXACT_STEPS_H_

#include <cstdint>
#include <vector>

#include "sluice/sluice.hpp"
#include "tests/support/layer.h"

namespace sluice::test {

// docs/numerics.md's bounds.
inline constexpr double kNormBound = 1e-6;
inline constexpr double kAngleBound = 1e-7;
inline constexpr double kRopeBound = 2e-7;
inline constexpr double kRouteBound = 1e-5;

Row ExactNorm(Row x, bool centred, const NormOptions& options);

// The cosines and then the sines. `position` has one entry for each axis.
Row ExactAngles(const sluice_angle_options& options, const int32_t (&position)[4], int64_t pairs);

Row ExactRope(Row x, const Row& angles, const sluice_rope_options& options);

struct Chosen {
  std::vector<int32_t> experts;
  Row weights;
  double margin;  // the least difference that decided the choice, or its order
};
Chosen ExactRoute(const Row& logits, int64_t per_token, const sluice_route_options& options);

}  // namespace sluice::test

#endif  // SLUICE_TESTS_SUPPORT_EXACT_STEPS_H_
