// Q5_0: Q4_0, with a word before the nibbles whose bit i is the fifth bit of input i.
struct Q5_0 : Q4_0 {
  static constexpr sluice_dtype kDtype = SLUICE_Q5_0;
  struct FifthBits : WordsField<1> {};
  using Fields = FieldList<D, FifthBits, Codes>;
  static constexpr int kMaxCode = 31, kZeroPoint = 16;

  template <class Block>
  static SLUICE_DECODER Words Quad(const Block& block, size_t run, size_t quad) {
    return Or(Q4_0::Quad(block, run, quad), Spread(Read<FifthBits>(block), 4 * quad, 4));
  }
};
