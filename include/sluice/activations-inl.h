// Sluice's activations on Highway vectors, for your own fused kernels:
//
//   namespace sn = sluice::HWY_NAMESPACE;
//   hn::StoreU(hn::Mul(up, sn::GeluCdf(d, gate)), d, out);
//
// Each takes a tag `d` of f32 lanes and a vector, works on lanes independently, gives NaN for NaN
// and its limit for an infinity. They are the functions that the library itself runs. The error
// bounds are in docs/numerics.md, and a whole program in examples/fused_kernel.cc.
//
// Needs Highway 1.3 or later, and nothing from libsluice. Like any Highway -inl.h header, this one
// is included after <hwy/foreach_target.h>, and compiled once for each target.

#if defined(SLUICE_ACTIVATIONS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_ACTIVATIONS_INL_H_
#undef SLUICE_ACTIVATIONS_INL_H_
#else
#define SLUICE_ACTIVATIONS_INL_H_
#endif

#include <hwy/highway.h>

#include "sluice/strict_math.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::HWY_NAMESPACE {

// Not part of the interface: the operations that formulas/all.h asks for, then the formulas.
namespace detail {

namespace hn = hwy::HWY_NAMESPACE;
using hn::Abs, hn::Add, hn::CopySignToAbs, hn::Div, hn::Mul, hn::MulAdd, hn::MulSub, hn::NegMulAdd,
    hn::Set, hn::Sub, hn::Vec;

// x86's min and max return their second operand if either is NaN. Elsewhere Highway may drop it.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
template <class V>
HWY_INLINE V AtLeast(V x, V lo) {
  return hn::Max(lo, x);
}
template <class V>
HWY_INLINE V AtMost(V x, V hi) {
  return hn::Min(hi, x);
}
#else
template <class V>
HWY_INLINE V AtLeast(V x, V lo) {
  return hn::IfThenElse(hn::Lt(x, lo), lo, x);
}
template <class V>
HWY_INLINE V AtMost(V x, V hi) {
  return hn::IfThenElse(hn::Gt(x, hi), hi, x);
}
#endif

constexpr bool kDivHasFullRange = true;

template <class D>
HWY_INLINE Vec<D> ShiftIntoExponent(D d, Vec<D> v) {
  static_assert(hwy::IsSame<hn::TFromD<D>, float>(), "Sluice's activations take f32 vectors");
  return hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<D>(), v)));
}

#define SLUICE_FORMULA HWY_INLINE
#include "sluice/formulas/all.h"
#undef SLUICE_FORMULA

}  // namespace detail

using detail::FastGelu;     // Gelu to 2e-4 absolute, for less work
using detail::FastGeluCdf;  // GeluCdf to 2e-4 absolute, for less work
using detail::Gelu;         // x GeluCdf(x): the tanh form of GELU
using detail::GeluCdf;      // (1 + tanh(sqrt(2/pi) (x + 0.044715 x^3))) / 2
using detail::GeluErf;      // x erfc(-x / sqrt 2) / 2: PyTorch's default GELU
using detail::QuickGelu;    // x Sigmoid(1.702 x)
using detail::Relu;         // max(x, 0)
using detail::Relu2;        // max(x, 0)^2
using detail::Sigmoid;      // 1 / (1 + e^-x)
using detail::Silu;         // x Sigmoid(x)
using detail::Tanh;         // tanh x
using detail::TanhPrime;    // 1 - tanh^2 x

}  // namespace sluice::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_ACTIVATIONS_INL_H_
