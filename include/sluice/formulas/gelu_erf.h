// GeluErf(x) = x Phi(x), for the normal distribution's Phi. As Phi(x) = 1 - Phi(-x), that is
// max(x, 0) - a Phi(-a) with a = |x|, and only the small side of Phi is ever computed:
// Phi(-a) = R(a) e^(-a^2 / 2), where R is a 3/4 rational.
// Worst error for x >= -3: 10 ULP, at x = -0x1.642412p+1.
template <class D, class V = Vec<D>>
SLUICE_FORMULA V GeluErf(D d, V x) {
  const V a = AtMost(Abs(x), Set(d, 13.0f));  // where `power` becomes 0
  V power = Set(d, 0.0f);
  const V fraction = Exp2OfProduct(d, a, Mul(a, Set(d, -kLog2E / 2)), power, 0x1p5f, -5);
  const V p = Horner(d, a, 0.5f, 0x1.588e5ep-2f, 0x1.af426p-4f, 0x1.c3559ep-7f);
  const V q = Horner(d, a, 1.0f, 0x1.788932p+0f, 0x1.c4b17ep-1f, 0x1.0dc21ep-2f, 0x1.1af608p-5f);
  return NegMulAdd(Div(p, q), Mul(Mul(fraction, power), a), AtLeast(x, Set(d, 0.0f)));
}
