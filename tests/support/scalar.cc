#include "tests/support/scalar.h"

#include <cmath>
#include <cstdint>

#include "backend/activation_list.h"
#include "tests/support/values.h"

namespace sluice::test {
namespace scalar {
namespace {

struct Tag {};
template <class D>
using Vec = float;

float Set(Tag /*d*/, float c) { return c; }
float Add(float a, float b) { return a + b; }
float Sub(float a, float b) { return a - b; }
float Mul(float a, float b) { return a * b; }
float Div(float a, float b) { return a / b; }
constexpr bool kDivHasFullRange = true;
// MinGW-w64's fmaf rounds twice. The product is exact in a double, and an inexact sum is made odd,
// so that narrowing it rounds as the exact sum would.
float MulAdd(float a, float b, float c) {
  const double product = double{a} * b, sum = product + c;
  const double of_c = sum - product, error = (product - (sum - of_c)) + (c - of_c);
  if (!std::isfinite(sum) || error == 0 || BitCast<uint64_t>(sum) % 2 == 1) {
    return static_cast<float>(sum);
  }
  return static_cast<float>(std::nextafter(sum, error * HUGE_VAL));
}
float MulSub(float a, float b, float c) { return MulAdd(a, b, -c); }
float NegMulAdd(float a, float b, float c) { return MulAdd(-a, b, c); }
float Abs(float x) { return std::fabs(x); }
float CopySignToAbs(float a, float x) { return std::copysign(a, x); }
float AtLeast(float x, float lo) { return x < lo ? lo : x; }
float AtMost(float x, float hi) { return x > hi ? hi : x; }
float ShiftIntoExponent(Tag /*d*/, float v) { return BitCast<float>(BitCast<uint32_t>(v) << 23); }

#define SLUICE_FORMULA
#include "sluice/formulas/all.h"
#undef SLUICE_FORMULA

}  // namespace
}  // namespace scalar

float ScalarFormula(sluice_activation f, float x) {
#define SLUICE_MATCH(which, formula) \
  if (f == (which)) return scalar::formula(scalar::Tag(), x);
  SLUICE_ACTIVATIONS(SLUICE_MATCH)
#undef SLUICE_MATCH
  return NAN;
}

}  // namespace sluice::test
