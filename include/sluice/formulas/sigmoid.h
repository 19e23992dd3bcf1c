// Sigmoid, Silu and QuickGelu are built on 1 / (1 + 2^(-slope x)), which cancels nowhere.

// Clamps x below, to where that is exactly 0. So x times it is 0 too, even for x = -inf.
template <class D, class V>
SLUICE_FORMULA V ClampForSigmoid(D d, V x, float slope) {
  return AtLeast(x, Set(d, -124.0f / slope));
}

// Only the exponent needs a clamp above; there the result is exactly 1.
template <class D, class V>
SLUICE_FORMULA V ClampedSigmoid(D d, V x, float slope) {
  return Logistic(d, AtMost(x, Set(d, 32.0f / slope)), Set(d, -slope));
}

template <class D, class V>
SLUICE_FORMULA V Swish(D d, V x, float slope) {
  x = ClampForSigmoid(d, x, slope);
  return MulTiny(d, x, ClampedSigmoid(d, x, slope));
}

// Sigmoid(x) = 1 / (1 + e^-x). Worst error for x >= -3: 3.25 ULP, at x = -0x1.5c03ap+1.
template <class D, class V = Vec<D>>
SLUICE_FORMULA V Sigmoid(D d, V x) {
  return ClampedSigmoid(d, ClampForSigmoid(d, x, kLog2E), kLog2E);
}

// Silu(x) = x Sigmoid(x). Worst error for x >= -3: 3.96 ULP, at x = -0x1.e40f22p+0.
template <class D, class V = Vec<D>>
SLUICE_FORMULA V Silu(D d, V x) {
  return Swish(d, x, kLog2E);
}

// QuickGelu(x) = x Sigmoid(1.702 x). Worst error for x >= -3: 4.18 ULP, at x = -0x1.5669f4p+1.
template <class D, class V = Vec<D>>
SLUICE_FORMULA V QuickGelu(D d, V x) {
  return Swish(d, x, 0x1.3a4cbep+1f);  // 1.702 log2(e)
}
