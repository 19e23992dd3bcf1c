// The text of every activation, written once for all backends. Not an interface: include
// <sluice/activations-inl.h> or <sluice/activations.cuh>.
//
// These files have no include guards. A backend includes this one inside a namespace where it has
// defined, for a tag type D and its f32 vector type Vec<D>:
//
//   SLUICE_FORMULA                    the attributes of an inlined function
//   Set(d, c)                         c in every lane
//   Add, Sub, Mul, Div, Abs           as in IEEE 754
//   kDivHasFullRange                  if false, Div(a, b) is that only for b = 1, or for a within
//                                     2^+-60, b from 1 to 2^126 and a normal quotient; and it is 0
//                                     for any greater finite b
//   MulAdd, MulSub, NegMulAdd         a b + c, a b - c and c - a b, fused if the hardware can
//   CopySignToAbs(a, x)               a, which is not negative, with the sign of x
//   AtLeast(x, lo), AtMost(x, hi)     clamps that let a NaN in x through
//   ShiftIntoExponent(d, v)           the bits of v, shifted left by 23
//
// The worst errors in the comments are those of tools/sweep on a target with FMA. The polynomials
// come from tools/fit.py.

// Each file uses those above it.
// clang-format off
#include "sluice/formulas/horner.h"
#include "sluice/formulas/exp2.h"
#include "sluice/formulas/logistic.h"
#include "sluice/formulas/sigmoid.h"
#include "sluice/formulas/gelu.h"
#include "sluice/formulas/gelu_erf.h"
#include "sluice/formulas/fast_gelu.h"
#include "sluice/formulas/tanh.h"
#include "sluice/formulas/relu.h"
// clang-format on
