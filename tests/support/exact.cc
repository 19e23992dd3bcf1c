#include "tests/support/exact.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <stdexcept>

#include "tests/support/values.h"

namespace sluice::test {
namespace {

// The bounds of docs/numerics.md.
constexpr double kTanhUlp = 4;
constexpr double kCoreUlp = 16;
constexpr double kTailRelative = 4e-5;
constexpr double kNegligible = 1e-30;
constexpr double kFastAbsolute = 2e-4;
constexpr float kCoreEdge = 3;

// Beyond 750, exp overflows or underflows, which it does slowly.
double Logistic(double x) { return std::fabs(x) > 750 ? x > 0 : 1 / (1 + std::exp(-x)); }

double TanhFormCdf(double x) {
  return Logistic(2 * std::sqrt(2 / std::acos(-1.0)) * (x + 0.044715 * x * x * x));
}

// x * cdf, where the limit at -inf is 0.
double Weighted(double x, double cdf) { return cdf == 0 ? 0 : x * cdf; }

// The promises that are not error bounds, for an x that is not NaN.
bool KeepsShape(sluice_activation f, float x, float y, double exact) {
  if (std::isinf(x) || f == SLUICE_RELU || f == SLUICE_RELU2) return y == static_cast<float>(exact);
  if (!std::isfinite(y)) return false;
  const bool saturated = std::fabs(x) >= 10;
  const float step = x > 0 ? 1 : 0;
  switch (f) {
    case SLUICE_TANH:
      return std::signbit(x) == std::signbit(y) &&
             (saturated ? std::fabs(y) == 1 : std::fabs(y) <= 1);
    case SLUICE_GELU_CDF:
    case SLUICE_SIGMOID:
      return y >= 0 && y <= 1;
    case SLUICE_FAST_GELU_CDF:
      return saturated ? y == step : y >= 0 && y <= 1;
    case SLUICE_FAST_GELU:
      return !(saturated || x == 0) || y == step * x;
    case SLUICE_TANH_PRIME:
      return true;
    default:
      return x < 20 || y == x;
  }
}

}  // namespace

double Exact(sluice_activation f, double x) {
  switch (f) {
    case SLUICE_TANH:
      return std::tanh(x);
    case SLUICE_GELU:
    case SLUICE_FAST_GELU:
      return Weighted(x, TanhFormCdf(x));
    case SLUICE_GELU_CDF:
    case SLUICE_FAST_GELU_CDF:
      return TanhFormCdf(x);
    case SLUICE_GELU_ERF:
      return Weighted(x, std::erfc(-x / std::sqrt(2.0)) / 2);
    case SLUICE_QUICK_GELU:
      return Weighted(x, Logistic(1.702 * x));
    case SLUICE_SIGMOID:
      return Logistic(x);
    case SLUICE_SILU:
      return Weighted(x, Logistic(x));
    case SLUICE_RELU:
      return x < 0 ? 0 : x;
    case SLUICE_RELU2:
      return x < 0 ? 0 : x * x;
    case SLUICE_TANH_PRIME: {
      const double cosh = std::cosh(x);
      return 1 / (cosh * cosh);
    }
    default:
      throw std::invalid_argument("this activation has no reference");
  }
}

double Ulp(double exact) {
  const auto power = BitCast<double>(BitCast<uint64_t>(exact) & 0x7FF0000000000000u);
  return std::max(power, 0x1p-126) * 0x1p-23;
}

bool HasFma(std::string_view backend) {
  return backend != "sse2" && backend != "ssse3" && backend != "sse4" && backend != "emu128" &&
         backend != "scalar";
}

Verdict Judge(sluice_activation f, float x, float y, double exact, bool fma) {
  if (std::isnan(x) ? !std::isnan(y) : !KeepsShape(f, x, y, exact))
    return {Zone::kUlp, INFINITY, 0};
  if (!std::isfinite(x) || f == SLUICE_RELU || f == SLUICE_RELU2) return {Zone::kUlp, 0, 0};

  const double error = std::fabs(y - exact);
  const double slack = fma ? 1 : 2;
  if (f == SLUICE_FAST_GELU || f == SLUICE_FAST_GELU_CDF)
    return {Zone::kAbsolute, error, kFastAbsolute};
  if (f == SLUICE_TANH) return {Zone::kUlp, error / Ulp(exact), kTanhUlp * slack};
  if (error < kNegligible) return {Zone::kUlp, 0, 0};
  const bool core = x >= -kCoreEdge && (f != SLUICE_TANH_PRIME || x <= kCoreEdge);
  if (core) return {Zone::kUlp, error / Ulp(exact), kCoreUlp * slack};
  return {Zone::kRelative, error / std::fabs(exact), kTailRelative * slack};
}

}  // namespace sluice::test
