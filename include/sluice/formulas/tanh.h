// Tanh(x) is one odd rational function of degree 11/6, with no range reduction. With a = |x| and
// z = a^2, it is split into a polynomial and a remainder:
//
//   tanh a = a P(z) + a R(z) / Q(z),  for quadratics P and R, and a monic cubic Q.
//
// As a single quotient, the roundings of two long polynomials would all count in full. Here the
// chains are short and run side by side, and at large a the quotient is only half of the result.
// Worst error: 3.74 ULP, at x = -0x1.4a3918p+2.
template <class D, class V = Vec<D>>
SLUICE_FORMULA V Tanh(D d, V x) {
  // Nothing clamps the result to 1. Instead, kOneAt is an input that gives exactly 1, with FMA and
  // without, and no smaller input gives more. That depends on every rounding below, so a change to
  // a coefficient or to the order of operations needs a new kOneAt, and a sweep of both forms.
  constexpr float kOneAt = 0x1.040f8p+3f;  // 8.127
  // Below 2^-20, tanh x rounds to x. Clamping there keeps subnormals out of the arithmetic, and the
  // minimum with |x| at the end, which tanh never exceeds, puts them back.
  const V a = AtLeast(AtMost(Abs(x), Set(d, kOneAt)), Set(d, 0x1p-20f));
  const V z = Mul(a, a);
  const V q0 = Set(d, 0x1.07fb8p+12f);
  const V q1 = Set(d, 0x1.e8ff5cp+10f);
  const V q = MulAdd(MulAdd(Add(z, Set(d, 0x1.95bbe6p+6f)), z, q1), z, q0);
  const V quotient = Div(Horner(d, z, 0x1.f644d4p+11f, 0x1.c53076p+8f, 0x1.f344f8p+2f), q);
  const V p = Horner(d, z, 0x1.8eb416p-5f, -0x1.2c6ca4p-14f, 0x1.a51e6ap-24f);
  return CopySignToAbs(AtMost(MulAdd(a, quotient, Mul(a, p)), Abs(x)), x);
}

// TanhPrime(x) = 1 - tanh^2 x, which cancels. Written as 4e / (1 + e)^2 with e = e^(-2|x|).
// Worst error for |x| <= 3: 5.17 ULP, at x = -0x1.49390cp+1.
template <class D, class V = Vec<D>>
SLUICE_FORMULA V TanhPrime(D d, V x) {
  const V a = AtMost(Abs(x), Set(d, 44.0f));  // where `power` becomes 0
  V power = Set(d, 0.0f);
  const V fraction = Exp2OfProduct(d, a, Set(d, -2 * kLog2E), power, 4.0f);
  const V four_e = Mul(fraction, power);
  const V sum = MulAdd(four_e, Set(d, 0.25f), Set(d, 1.0f));
  return Div(four_e, Mul(sum, sum));
}
