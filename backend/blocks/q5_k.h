// Q5_K: Q4_K, with 32 bytes before the nibbles. Bit g of byte i is the fifth bit of input i of
// group g.
struct Q5_K : Q4_K {
  static constexpr sluice_dtype kDtype = SLUICE_Q5_K;
  struct FifthBits : WordsField<8> {};
  using Fields = FieldList<D, DMin, Factors, FifthBits, Codes>;
  static constexpr int kMaxCode = 31;

  template <class Block>
  static SLUICE_DECODER Words Quad(const Block& block, size_t group, size_t quad) {
    return Or(Q4_K::Quad(block, group, quad),
              Moved(Read<FifthBits>(block, quad), group, 4, 0x10101010));
  }
};
