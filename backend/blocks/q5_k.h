// Q5_K: Q4_K, with 32 bytes before the nibbles. Bit g of byte i is the fifth bit of input i of
// group g.
struct Q5_K : Q4_K {
  static constexpr sluice_dtype kDtype = SLUICE_Q5_K;
  static constexpr int kBits = 5;

  template <class Block>
  static SLUICE_DECODER Words Quad(const Block& block, size_t group, size_t quad) {
    return Or(Nibbles(block.Word(11 + group / 2 * 8 + quad), group % 2),
              Moved(block.Word(3 + quad), group, 4, 0x10101010));
  }
};
