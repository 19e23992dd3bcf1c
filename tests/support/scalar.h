// The formulas on one float, in plain IEEE 754 arithmetic. This is no reference for their accuracy.
// It is what every backend with FMA must equal, so that a sweep of one of them speaks for all.
#ifndef SLUICE_TESTS_SUPPORT_SCALAR_H_
#define SLUICE_TESTS_SUPPORT_SCALAR_H_

#include "sluice/sluice.h"

namespace sluice::test {

float ScalarFormula(sluice_activation f, float x);

}  // namespace sluice::test

#endif  // SLUICE_TESTS_SUPPORT_SCALAR_H_
