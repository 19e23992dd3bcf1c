// Every exponential here is 2^(a b) for some product: 2^n 2^f, with n = round(a b) and
// f = a b - n. Both come straight from an FMA, so the product is never rounded, and costs no step
// of its own.

constexpr float kLog2E = 0x1.715476p+0f;

// Returns n = round(a b), and sets `power` to 2^(n + offset). That exponent must be from -127 to
// 128. At -127 `power` is 0, which is how some activations reach their limits with no comparison.
template <class D, class V>
SLUICE_FORMULA V NearestPower(D d, V a, V b, V& power, float offset = 0) {
  // Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits. 127 is the exponent bias.
  const V shifter = Set(d, 0x1.8p23f + 127.0f + offset);
  const V shifted = MulAdd(a, b, shifter);
  power = ShiftIntoExponent(d, shifted);
  return Sub(shifted, shifter);
}

// The result times `power` is scale 2^(a b + offset), to 1e-7 relative before rounding. Callers
// fuse that last product into their next step. `scale` is a power of two, and costs nothing. With
// scale = 2^-offset, `power` becomes 0 that much sooner, before a later product can be subnormal.
template <class D, class V>
SLUICE_FORMULA V Exp2OfProduct(D d, V a, V b, V& power, float scale = 1.0f, float offset = 0) {
  const V f = MulSub(a, b, NearestPower(d, a, b, power, offset));
  return Horner(d, f, scale, scale * 0x1.62e42ap-1f, scale * 0x1.ebf9c2p-3f, scale * 0x1.c6b6d8p-5f,
                scale * 0x1.3ce8acp-7f, scale * 0x1.5bda4p-10f);
}
