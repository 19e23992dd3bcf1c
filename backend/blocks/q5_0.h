// Q5_0: Q4_0, with a word before the nibbles whose bit i is the fifth bit of input i.
struct Q5_0 : Q4_0 {
  static constexpr sluice_dtype kDtype = SLUICE_Q5_0;
  static constexpr int kBits = 5;
  static constexpr int kZeroPoint = 16;

  template <class Block>
  static SLUICE_DECODER Words Quad(const Block& block, size_t /*run*/, size_t quad) {
    return Or(Nibbles(block.Word(1 + quad % 4), quad / 4), Spread(block.Word(0), 4 * quad, 4));
  }
};
