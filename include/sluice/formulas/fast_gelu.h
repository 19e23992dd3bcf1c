// Cheap approximations of the tanh form, with neither an exponential nor a division. A root of the
// bell-shaped tail is nearly a polynomial, so the tail is a short polynomial raised to a power.
// That polynomial has the factor (end - a), which is exactly 0 where a = |x| is clamped.

// FastGelu(x) = max(x, 0) - a P(a)^8. Worst error: 0.000103 absolute, at x = 0x1.0e8b7cp+0.
template <class D, class V = Vec<D>>
SLUICE_FORMULA V FastGelu(D d, V x) {
  const V end = Set(d, 7.0f);
  const V a = AtMost(Abs(x), end);
  const V p = Mul(Sub(end, a), Horner(d, a, 0x1.0c2694p-3f, 0x1.900f7ap-8f, -0x1.2f324p-8f));
  const V p2 = Mul(p, p);
  const V p4 = Mul(p2, p2);
  return NegMulAdd(a, Mul(p4, p4), AtLeast(x, Set(d, 0.0f)));
}

// FastGeluCdf(x) = 1/2 +- (1/2 - P(a)^2). Worst error: 0.000169 absolute, at x = 0x1.514d1p-3.
template <class D, class V = Vec<D>>
SLUICE_FORMULA V FastGeluCdf(D d, V x) {
  const V end = Set(d, 3.75f);
  const V half = Set(d, 0.5f);
  const V a = AtMost(Abs(x), end);
  const V p = Mul(Sub(end, a),
                  Horner(d, a, 0x1.821bf6p-3f, -0x1.89b20ap-6f, -0x1.a167d8p-6f, 0x1.833a4ap-8f));
  return Add(half, CopySignToAbs(NegMulAdd(p, p, half), x));
}
