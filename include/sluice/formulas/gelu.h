// The tanh form of GELU. With u = sqrt(2/pi) (x + 0.044715 x^3), the usual (1 + tanh u) / 2 cancels
// for x < 0, and has no correct digit at -6. The equal 1 / (1 + e^-2u) does not, and is cheaper.

// Where -2u log2(e) is about 124, so that GeluCdf is exactly 0.
constexpr float kGeluLowest = -9.95f;

// For x >= kGeluLowest. The exponent is x q(x^2), and the range reduction absorbs that product, so
// only two operations come before it.
template <class D, class V>
SLUICE_FORMULA V ClampedGeluCdf(D d, V x) {
  constexpr float kLinear = -0x1.26aec2p+1f;  // -2 sqrt(2/pi) log2(e)
  constexpr float kCubic = -0x1.a5a7dp-4f;    // the same, times 0.044715
  x = AtMost(x, Set(d, 6.0f));                // the result is 1 from here up
  return Logistic(d, x, Horner(d, MulTiny(d, x, x), kLinear, kCubic));
}

// GeluCdf(x) = (1 + tanh u) / 2. Worst error for x >= -3: 7.59 ULP, at x = -0x1.6eca36p+1.
template <class D, class V = Vec<D>>
SLUICE_FORMULA V GeluCdf(D d, V x) {
  return ClampedGeluCdf(d, AtLeast(x, Set(d, kGeluLowest)));
}

// Gelu(x) = x GeluCdf(x). Worst error for x >= -3: 8.23 ULP, at x = -0x1.7dbf0ap+1.
template <class D, class V = Vec<D>>
SLUICE_FORMULA V Gelu(D d, V x) {
  x = AtLeast(x, Set(d, kGeluLowest));
  return MulTiny(d, x, ClampedGeluCdf(d, x));
}
