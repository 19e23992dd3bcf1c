// 1 / (1 + 2^(a b)): every sigmoid. As there is a division anyway, 2^f may as well be a rational
// function, A(f) / (4 B(f)), and the result B / (B + 2^(n - 2) A). With that 4 both polynomials are
// monic, and start with an addition, which most CPUs do beside their multiply-adds. The fit is good
// to 3e-8 relative.
//
// The denominator overflows before the quotient could be subnormal, and from a b = 123 the result
// is exactly 0. a b must be from -120 to 124.4.
//
// A backend whose Div ends at 2^126 gets both halves divided by 4, which changes no bit. Its
// quotient then becomes 0 exactly where the others' denominator overflows.
template <class D, class V>
SLUICE_FORMULA V Logistic(D d, V a, V b) {
  constexpr float kConstant = 0x1.589cc6p+5f;
  constexpr float kBelowLinear = -0x1.798072p+3f;
  constexpr float kScale = kDivHasFullRange ? 1 : 0.25f;
  V power = Set(d, 0.0f);
  const V f = MulSub(a, b, NearestPower(d, a, b, power, kDivHasFullRange ? -2 : -4));
  const V first = kDivHasFullRange ? Add(f, Set(d, kBelowLinear))
                                   : MulAdd(f, Set(d, kScale), Set(d, kScale * kBelowLinear));
  const V below = MulAdd(first, f, Set(d, kScale * kConstant));
  const V linear = Set(d, 0x1.20fbc4p+6f);
  const V above =
      MulAdd(MulAdd(Add(f, Set(d, 0x1.95e67ap+3f)), f, linear), f, Set(d, 4 * kConstant));
  return Div(below, MulAdd(power, above, below));
}

// a b, where either it or a factor may be subnormal. On Zen that makes a multiplication several
// times slower, but not a multiply-add.
template <class D, class V>
SLUICE_FORMULA V MulTiny(D d, V a, V b) {
  return MulAdd(a, b, Set(d, 0.0f));
}
