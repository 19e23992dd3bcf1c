// Tanh(x), by the addition formula. With |x| = n ln(2)/2 + r, s = 2^n and t = tanh r,
//
//   tanh |x| = ((s - 1) + (s + 1) t) / ((s + 1) + (s - 1) t).
//
// For n = 0 that is t itself, so small inputs keep every bit. For large n both halves round to the
// same number, so the result is exactly 1. Worst error: 2.54 ULP, at x = -0x1.0a4ab6p-1.
template <class D, class V = Vec<D>>
SLUICE_FORMULA V Tanh(D d, V x) {
  constexpr float kHalfLn2 = 0x1.62e43p-2f;
  const V one = Set(d, 1.0f);
  // Below 2^-20, tanh x rounds to x. Clamping there keeps subnormals out of the arithmetic, and the
  // minimum with |x| at the end, which tanh never exceeds, puts them back.
  const V a = AtLeast(AtMost(Abs(x), Set(d, 10.0f)), Set(d, 0x1p-20f));
  V s = Set(d, 0.0f);
  const V r = NegMulAdd(NearestPower(d, a, Set(d, 2 * kLog2E), s), Set(d, kHalfLn2), a);
  const V r2 = Mul(r, r);
  const V t = MulAdd(Mul(r, r2), Horner(d, r2, -0x1.554feep-2f, 0x1.0c816ap-3f), r);
  const V below = Sub(s, one);
  const V above = Add(s, one);
  const V quotient = Div(MulAdd(above, t, below), MulAdd(below, t, above));
  return CopySignToAbs(AtMost(quotient, Abs(x)), x);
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
