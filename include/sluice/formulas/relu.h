// Relu(x) = max(x, 0), and NaN for NaN. Exact.
template <class D, class V = Vec<D>>
SLUICE_FORMULA V Relu(D d, V x) {
  return AtLeast(x, Set(d, 0.0f));
}

// Relu2(x) = Relu(x)^2. Correctly rounded.
template <class D, class V = Vec<D>>
SLUICE_FORMULA V Relu2(D d, V x) {
  const V positive = Relu(d, x);
  return Mul(positive, positive);
}
