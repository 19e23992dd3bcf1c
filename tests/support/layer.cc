#include "tests/support/layer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

namespace sluice::test {

// The references read every weight through this, once for each token. So floats skip Values::Get.
Row RowOf(const Values& values, int64_t row) {
  Row copy(values.cols());
  if (copy.empty()) return copy;
  if (values.dtype() == SLUICE_F32) {
    std::copy_n(reinterpret_cast<const float*>(values.Row(row)), copy.size(), copy.begin());
  } else if (values.dtype() == SLUICE_F16 || values.dtype() == SLUICE_BF16) {
    const auto* bits = reinterpret_cast<const uint16_t*>(values.Row(row));
    for (size_t col = 0; col < copy.size(); ++col) copy[col] = Decode(values.dtype(), bits[col]);
  } else {
    for (int64_t col = 0; col < values.cols(); ++col) copy[col] = values.Get(row, col);
  }
  return copy;
}

bool SameBytes(const Values& a, const Values& b) {
  for (int64_t row = 0; row < a.rows() && a.cols() != 0; ++row) {
    if (std::memcmp(a.Row(row), b.Row(row), a.RowBytes()) != 0) return false;
  }
  return true;
}

double Distance(const Row& actual, const Row& exact) {
  double difference = 0;
  double norm = 0;
  for (size_t i = 0; i < exact.size(); ++i) {
    difference += (actual[i] - exact[i]) * (actual[i] - exact[i]);
    norm += exact[i] * exact[i];
  }
  if (std::isnan(difference)) return INFINITY;
  return difference == 0 ? 0 : std::sqrt(difference / norm);
}

Layer::Layer(Random& random, sluice_dtype dtype, int64_t outputs, int64_t inputs, bool biased,
             int64_t padding)
    : matrix(Values::Gaussian(random, dtype, outputs, inputs,
                              1 / std::sqrt(static_cast<float>(inputs)), padding)),
      bias(biased ? outputs : 0) {
  for (float& value : bias) value = random.Gaussian();
}

void Layer::Transpose(int64_t padding) {
  Values& columns = transposed.emplace(matrix.dtype(), matrix.cols(), matrix.rows(), padding);
  for (int64_t output = 0; output < matrix.rows(); ++output) {
    for (int64_t input = 0; input < matrix.cols(); ++input) {
      columns.SetBits(input, output, matrix.Bits(output, input));
    }
  }
}

Weights Layer::Load(Context& context, sluice_storage storage, sluice_precision precision,
                    bool interleaved) const {
  return {context, stored(),  bias.empty() ? nullptr : bias.data(),
          storage, precision, {transposed.has_value(), interleaved}};
}

Layer Layer::EveryOther(int64_t first) const {
  Random unused(0);
  Layer half(unused, matrix.dtype(), 0, 0);
  half.matrix = Values(matrix.dtype(), matrix.rows() / 2, matrix.cols());
  for (int64_t row = first; row < matrix.rows(); row += 2) {
    std::copy_n(matrix.Row(row), matrix.RowBytes(), half.matrix.Row(row / 2));
    if (!bias.empty()) half.bias.push_back(bias[row]);
  }
  if (transposed) half.Transpose();
  return half;
}

Row Layer::operator()(const Row& x) const {
  Row y(matrix.rows());
  for (int64_t row = 0; row < matrix.rows(); ++row) {
    const Row weights = RowOf(matrix, row);
    y[row] = std::inner_product(weights.begin(), weights.end(), x.begin(),
                                bias.empty() ? 0 : double{bias[row]});
  }
  return y;
}

Row ExactFfn(const Function& f, const Layer* gate, const Layer& up, const Layer& down, const Row& x,
             GateOptions gating) {
  Row hidden = up(x);
  if (gate == nullptr) {
    std::transform(hidden.begin(), hidden.end(), hidden.begin(), f);
    return down(hidden);
  }
  const double limit = gating.limit > 0 ? gating.limit : INFINITY;
  const Row gates = (*gate)(x);
  for (size_t i = 0; i < hidden.size(); ++i) {
    hidden[i] =
        f(std::min(gates[i], limit)) * (std::clamp(hidden[i], -limit, limit) + gating.up_offset);
  }
  return down(hidden);
}

}  // namespace sluice::test
