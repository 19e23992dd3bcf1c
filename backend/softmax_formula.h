// Softmax's arithmetic, for every backend. Like sluice/formulas/all.h it has no include guard, and
// is included where those formulas and their operations are visible.
//
//   top = Score(max(x)),  weight[i] = Weight(Score(x[i]), top),  out[i] = weight[i] / sum(weight)
//
// The maximum is subtracted before `factor` is applied. So no factor can overflow it, and a
// difference of logits is rounded only once.

// The logit without its factor: x itself, or with a cap, tanh(x * before_cap * inverse_cap).
template <class D, class V>
SLUICE_FORMULA V Score(D d, const LogitScale& scale, V x) {
  if (scale.inverse_cap == 0) return x;
  return detail::Tanh(d, Mul(Mul(x, Set(d, scale.before_cap)), Set(d, scale.inverse_cap)));
}

// exp(factor * (score - top)). It is NaN if `score` is NaN, or if it is +inf, as `top` then is too.
template <class D, class V>
SLUICE_FORMULA V Weight(D d, const LogitScale& scale, V score, V top) {
  // The difference of two floats can overflow; half of it cannot.
  const V half_gap = MulAdd(score, Set(d, 0.5f), Mul(top, Set(d, -0.5f)));
  // Weights below 10^-31 become 0, so that neither they nor the probabilities are subnormal. The
  // clamp is where `power` is 0.
  const V exponent = AtLeast(Mul(half_gap, Set(d, scale.factor)), Set(d, -36.0f));
  V power = Set(d, 0.0f);
  const V fraction = Exp2OfProduct(d, exponent, Set(d, 2 * kLog2E), power, 0x1p23f, -23);
  return Mul(fraction, power);
}
