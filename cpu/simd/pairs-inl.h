// The activations' formulas, on two vectors at once. A formula is one long chain of dependent
// operations. Interleaving two chains lets one run while the other waits, and loads each constant
// once for both. Compilers do not find that order themselves.

#if defined(SLUICE_CPU_SIMD_PAIRS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_PAIRS_INL_H_
#undef SLUICE_CPU_SIMD_PAIRS_INL_H_
#else
#define SLUICE_CPU_SIMD_PAIRS_INL_H_
#endif

#include <hwy/highway.h>

#include "cpu/simd/floats-inl.h"
#include "sluice/activations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE::pairs {

namespace one = sluice::HWY_NAMESPACE::detail;

struct Tag {};
using Pair = hn::Vec2<DF>;
template <class D>
using Vec = Pair;
using Formula = Pair (*)(Tag, Pair);

HWY_INLINE Pair Set(Tag /*d*/, float c) {
  return hn::Create2(DF(), hn::Set(DF(), c), hn::Set(DF(), c));
}

// Not templates, so that overload resolution prefers them to Highway's own.
#define SLUICE_BINARY(Operation)                                                     \
  HWY_INLINE Pair Operation(Pair a, Pair b) {                                        \
    const VF first = one::Operation(hn::Get2<0>(a), hn::Get2<0>(b));                 \
    return hn::Create2(DF(), first, one::Operation(hn::Get2<1>(a), hn::Get2<1>(b))); \
  }
#define SLUICE_TERNARY(Operation)                                                       \
  HWY_INLINE Pair Operation(Pair a, Pair b, Pair c) {                                   \
    const VF first = one::Operation(hn::Get2<0>(a), hn::Get2<0>(b), hn::Get2<0>(c));    \
    return hn::Create2(DF(), first,                                                     \
                       one::Operation(hn::Get2<1>(a), hn::Get2<1>(b), hn::Get2<1>(c))); \
  }
SLUICE_BINARY(Add)
SLUICE_BINARY(AtLeast)
SLUICE_BINARY(AtMost)
SLUICE_BINARY(CopySignToAbs)
SLUICE_BINARY(Div)
SLUICE_BINARY(Mul)
SLUICE_BINARY(Sub)
SLUICE_TERNARY(MulAdd)
SLUICE_TERNARY(MulSub)
SLUICE_TERNARY(NegMulAdd)
#undef SLUICE_BINARY
#undef SLUICE_TERNARY

HWY_INLINE Pair Abs(Pair v) {
  return hn::Create2(DF(), hn::Abs(hn::Get2<0>(v)), hn::Abs(hn::Get2<1>(v)));
}

HWY_INLINE Pair ShiftIntoExponent(Tag /*d*/, Pair v) {
  return hn::Create2(DF(), one::ShiftIntoExponent(DF(), hn::Get2<0>(v)),
                     one::ShiftIntoExponent(DF(), hn::Get2<1>(v)));
}

using one::kDivHasFullRange;

#define SLUICE_FORMULA HWY_INLINE
#include "sluice/formulas/all.h"
#undef SLUICE_FORMULA

}  // namespace sluice::cpu::HWY_NAMESPACE::pairs
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_PAIRS_INL_H_
