// Q5_K: Q4_K, with 32 bytes before the nibbles. Bit g of byte i is the fifth bit of input i of
// group g.
struct Q5_K : Q4_K {
  static constexpr sluice_dtype kDtype = SLUICE_Q5_K;
  static constexpr int kBits = 5;
  static constexpr int kCentre = kDotKind == DotKind::kPairs ? 16 : 0;  // so that sums fit

  static HWY_INLINE Words Quad(BlockView block, size_t group, size_t quad) {
    return hn::Or(Nibbles(block.Word(11 + group / 2 * 8 + quad), group % 2),
                  Moved(block.Word(3 + quad), group, 4, 0x10101010));
  }
};
