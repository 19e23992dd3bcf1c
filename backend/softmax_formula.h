// Softmax's arithmetic, for every backend. Like sluice/formulas/all.h it has no include guard, and
// is included where those formulas and their operations are visible.
//
// A probability is Weight(Score(x), Score(max x)) over its row's sum of those. The maximum is taken
// before scaling, so no scale can overflow it, and a difference of logits is rounded only once.

// What is compared within a row: x itself, or with a cap c, tanh(scale x / c).
template <class D, class V>
SLUICE_FORMULA V Score(D d, const LogitScale& scale, V x) {
  if (scale.inverse_cap == 0) return x;
  return detail::Tanh(d, Mul(Mul(x, Set(d, scale.before_cap)), Set(d, scale.inverse_cap)));
}

// e^(factor (score - top)). It is NaN for a NaN, and for an infinite score, which is its own top.
template <class D, class V>
SLUICE_FORMULA V Weight(D d, const LogitScale& scale, V score, V top) {
  // The difference of two floats can overflow; half of it cannot.
  const V half_gap = MulAdd(score, Set(d, 0.5f), Mul(top, Set(d, -0.5f)));
  const V exponent = AtLeast(Mul(half_gap, Set(d, scale.factor)), Set(d, -44.0f));  // gives 0
  V power = Set(d, 0.0f);
  const V fraction = Exp2OfProduct(d, exponent, Set(d, 2 * kLog2E), power);
  return Mul(fraction, power);
}
