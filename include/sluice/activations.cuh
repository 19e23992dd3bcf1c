// Sluice's activations as __device__ functions of one float, for your own fused kernels:
//
//   out[i] = up[i] * sluice::device::GeluCdf(gate[i]);
//
// Each gives NaN for NaN and its limit for an infinity. They are the functions that the library
// itself runs; the error bounds are in docs/numerics.md. Every step is correctly rounded, so the
// results are those of a CPU with FMA, to the bit. None of them branches.
//
// Compiles as C++17 under nvcc and under NVRTC, and includes no host header.
#ifndef SLUICE_ACTIVATIONS_CUH_
#define SLUICE_ACTIVATIONS_CUH_

#include "sluice/strict_math.h"

#define SLUICE_FORMULA __device__ __forceinline__

namespace sluice::device {

// For masks. Some versions of NVRTC do not take numeric_limits' infinity as a constant.
constexpr float kNegativeInfinity = __builtin_bit_cast(float, 0xFF800000u);

// Not part of the interface: the operations that formulas/all.h asks for, then the formulas.
namespace detail {

struct Thread {};
template <class D>
using Vec = float;

// The compiler neither fuses these intrinsics nor replaces them with approximations.
SLUICE_FORMULA float Set(Thread /*d*/, float c) { return c; }
SLUICE_FORMULA float Add(float a, float b) { return __fadd_rn(a, b); }
SLUICE_FORMULA float Sub(float a, float b) { return __fsub_rn(a, b); }
SLUICE_FORMULA float Mul(float a, float b) { return __fmul_rn(a, b); }
SLUICE_FORMULA float MulAdd(float a, float b, float c) { return __fmaf_rn(a, b, c); }
SLUICE_FORMULA float MulSub(float a, float b, float c) { return __fmaf_rn(a, b, -c); }
SLUICE_FORMULA float NegMulAdd(float a, float b, float c) { return __fmaf_rn(-a, b, c); }
SLUICE_FORMULA float Abs(float x) { return fabsf(x); }
SLUICE_FORMULA float CopySignToAbs(float a, float x) { return copysignf(a, x); }

// fmaxf and fminf would drop a NaN. sm_80's .NaN forms keep it, but take +0 for greater than -0.
SLUICE_FORMULA float AtLeast(float x, float lo) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if (lo != 0) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(lo));
    return x;
  }
#endif
  return x < lo ? lo : x;
}
SLUICE_FORMULA float AtMost(float x, float hi) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(hi));
  return x;
#else
  return x > hi ? hi : x;
#endif
}

// 1 / b to 1 ULP, with subnormals flushed: one instruction, for which CUDA has no intrinsic.
#ifdef __CUDACC__
SLUICE_FORMULA float RoughReciprocal(float b) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(b));
  return b;
}
#endif

// Correctly rounded, by a Newton step on the reciprocal and one on the quotient. __fdiv_rn does the
// same, but behind a branch on the operands' range, which keeps the compiler from overlapping one
// value's formula with the next's. The formulas stay within range by themselves.
constexpr bool kDivHasFullRange = false;
SLUICE_FORMULA float Div(float a, float b) {
  const float rough = RoughReciprocal(b);
  const float reciprocal = MulAdd(rough, NegMulAdd(b, rough, 1), rough);
  const float quotient = Mul(a, reciprocal);
  return MulAdd(reciprocal, NegMulAdd(b, quotient, a), quotient);
}

SLUICE_FORMULA float ShiftIntoExponent(Thread /*d*/, float v) {
  return __uint_as_float(__float_as_uint(v) << 23);
}

#include "sluice/formulas/all.h"

}  // namespace detail

// x GeluCdf(x): the tanh form of GELU.
SLUICE_FORMULA float Gelu(float x) { return detail::Gelu(detail::Thread(), x); }
// (1 + tanh(sqrt(2/pi) (x + 0.044715 x^3))) / 2.
SLUICE_FORMULA float GeluCdf(float x) { return detail::GeluCdf(detail::Thread(), x); }
// Those two to 2e-4 absolute, for less work.
SLUICE_FORMULA float FastGelu(float x) { return detail::FastGelu(detail::Thread(), x); }
SLUICE_FORMULA float FastGeluCdf(float x) { return detail::FastGeluCdf(detail::Thread(), x); }
// x erfc(-x / sqrt 2) / 2: PyTorch's default GELU.
SLUICE_FORMULA float GeluErf(float x) { return detail::GeluErf(detail::Thread(), x); }
// 1 / (1 + e^-x), x Sigmoid(x) and x Sigmoid(1.702 x).
SLUICE_FORMULA float Sigmoid(float x) { return detail::Sigmoid(detail::Thread(), x); }
SLUICE_FORMULA float Silu(float x) { return detail::Silu(detail::Thread(), x); }
SLUICE_FORMULA float QuickGelu(float x) { return detail::QuickGelu(detail::Thread(), x); }
// max(x, 0), and its square.
SLUICE_FORMULA float Relu(float x) { return detail::Relu(detail::Thread(), x); }
SLUICE_FORMULA float Relu2(float x) { return detail::Relu2(detail::Thread(), x); }
// tanh x, which is exactly +-1 from |x| = 10, and 1 - tanh^2 x.
SLUICE_FORMULA float Tanh(float x) { return detail::Tanh(detail::Thread(), x); }
SLUICE_FORMULA float TanhPrime(float x) { return detail::TanhPrime(detail::Thread(), x); }

}  // namespace sluice::device

#undef SLUICE_FORMULA

#endif  // SLUICE_ACTIVATIONS_CUH_
