// Generated layers, and their results in float64.
#ifndef SLUICE_TESTS_SUPPORT_LAYER_H_
#define SLUICE_TESTS_SUPPORT_LAYER_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "sluice/sluice.hpp"
#include "tests/support/random.h"
#include "tests/support/values.h"

namespace sluice::test {

// docs/numerics.md's bound on a row's relative L2 error, at full precision or with f32 weights.
inline constexpr double kLayerBound = 2e-5;
// The same at fast precision with f16 or bf16 weights.
inline constexpr double kFastLayerBound = 1e-2;
// And with block formats.
inline constexpr double kInt8LayerBound = 5e-2;

using Row = std::vector<double>;
using Function = std::function<double(double)>;

Row RowOf(const Values& values, int64_t row);

// They have one shape and dtype.
bool SameBytes(const Values& a, const Values& b);

// The relative L2 distance of `actual` from `exact`. Infinite if that is not a number.
double Distance(const Row& actual, const Row& exact);

// Gaussian weights, scaled so that outputs are about as large as inputs.
struct Layer {
  Layer(Random& random, sluice_dtype dtype, int64_t outputs, int64_t inputs, bool biased = false,
        int64_t padding = 0);

  // From now on, Load gives the library the matrix as [inputs, outputs]. For floats.
  void Transpose(int64_t padding = 0);
  const Values& stored() const { return transposed ? *transposed : matrix; }

  Weights Load(Context& context, sluice_storage storage = SLUICE_PACK,
               sluice_precision precision = SLUICE_PRECISION_FULL, bool interleaved = false) const;

  // A copy of the outputs first, first + 2 and so on.
  Layer EveryOther(int64_t first) const;

  Row operator()(const Row& x) const;

  Values matrix;
  std::vector<float> bias;
  std::optional<Values> transposed;
};

// `gate` may be null.
Row ExactFfn(const Function& f, const Layer* gate, const Layer& up, const Layer& down, const Row& x,
             GateOptions gating = {});

}  // namespace sluice::test

#endif  // SLUICE_TESTS_SUPPORT_LAYER_H_
