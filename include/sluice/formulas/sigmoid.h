// Sigmoid, Silu and QuickGelu are 1 or x over 1 + 2^(-slope x), which cancels nowhere.
//
// x is clamped below to where the exponent rounds to 128, so the denominator is infinite and the
// result 0, even for x = -inf. Only the exponent needs a clamp above; there the denominator is 1.

constexpr float kOverflowingExponent = 127.75f;
constexpr float kNegligibleExponent = 32.0f;

// The denominator for an x that has been clamped below.
template <class D, class V>
SLUICE_FORMULA V SigmoidDenominator(D d, V x, float slope) {
  return OnePlusExp2(d, AtMost(x, Set(d, kNegligibleExponent / slope)), Set(d, -slope));
}

template <class D, class V>
SLUICE_FORMULA V Swish(D d, V x, float slope) {
  x = AtLeast(x, Set(d, -kOverflowingExponent / slope));
  return Div(x, SigmoidDenominator(d, x, slope));
}

// Sigmoid(x) = 1 / (1 + e^-x). Worst error for x >= -3: 3.61 ULP, at x = -0x1.f28554p+0.
template <class D, class V = Vec<D>>
SLUICE_FORMULA V Sigmoid(D d, V x) {
  x = AtLeast(x, Set(d, -kOverflowingExponent / kLog2E));
  return Div(Set(d, 1.0f), SigmoidDenominator(d, x, kLog2E));
}

// Silu(x) = x Sigmoid(x). Worst error for x >= -3: 3.53 ULP, at x = -0x1.f24e9p+0.
template <class D, class V = Vec<D>>
SLUICE_FORMULA V Silu(D d, V x) {
  return Swish(d, x, kLog2E);
}

// QuickGelu(x) = x Sigmoid(1.702 x). Worst error for x >= -3: 3.64 ULP, at x = -0x1.4ee23p+1.
template <class D, class V = Vec<D>>
SLUICE_FORMULA V QuickGelu(D d, V x) {
  return Swish(d, x, 0x1.3a4cbep+1f);  // 1.702 log2(e)
}
