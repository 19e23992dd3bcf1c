// 1 / (1 + 2^(a b)): every sigmoid. As there is a division anyway, 2^f may as well be a rational
// function, A(f) / (4 B(f)), and the result B / (B + 2^(n - 2) A). With that 4 both polynomials are
// monic, and start with an addition, which most CPUs do beside their multiply-adds. The fit is good
// to 3e-8 relative.
//
// The denominator overflows before the quotient could be subnormal, and from a b = 123 the result
// is exactly 0. a b must be within +-125.
template <class D, class V>
SLUICE_FORMULA V Logistic(D d, V a, V b) {
  constexpr float kConstant = 0x1.589cc6p+5f;
  V power = Set(d, 0.0f);
  const V f = MulSub(a, b, NearestPower(d, a, b, power, -2));
  const V below = MulAdd(Add(f, Set(d, -0x1.798072p+3f)), f, Set(d, kConstant));
  const V linear = Set(d, 0x1.20fbc4p+6f);
  const V above =
      MulAdd(MulAdd(Add(f, Set(d, 0x1.95e67ap+3f)), f, linear), f, Set(d, 4 * kConstant));
  return DivByHuge(below, MulAdd(power, above, below));
}

// a b, where either it or a factor may be subnormal. On Zen that makes a multiplication several
// times slower, but not a multiply-add.
template <class D, class V>
SLUICE_FORMULA V MulTiny(D d, V a, V b) {
  return MulAdd(a, b, Set(d, 0.0f));
}
