// The activations in float64, and what docs/numerics.md promises of their f32 results.
#ifndef SLUICE_TESTS_SUPPORT_EXACT_H_
#define SLUICE_TESTS_SUPPORT_EXACT_H_

#include <string_view>

#include "sluice/sluice.h"

namespace sluice::test {

double Exact(sluice_activation f, double x);

// The spacing of f32 values around `exact`.
double Ulp(double exact);

// Which bound applies to an input, and so the unit of its error.
enum class Zone { kUlp, kRelative, kAbsolute };
inline constexpr int kZones = 3;

struct Verdict {
  Zone zone;
  double error;  // infinite if the result breaks a promise other than its bound
  double bound;

  bool Passes() const { return error <= bound; }
};

bool HasFma(std::string_view backend);

// Judges `y` as f(x). `exact` is Exact(f, x).
Verdict Judge(sluice_activation f, float x, float y, double exact, bool fma);

}  // namespace sluice::test

#endif  // SLUICE_TESTS_SUPPORT_EXACT_H_
