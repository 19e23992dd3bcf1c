// Q5_1: Q4_1, with the fifth bits of Q5_0.
struct Q5_1 : Q4_1 {
  static constexpr sluice_dtype kDtype = SLUICE_Q5_1;
  using Fields = FieldList<D, Offset, Q5_0::FifthBits, Codes>;
  static constexpr int kMaxCode = 31;

  template <class Block>
  static SLUICE_DECODER Words Quad(const Block& block, size_t run, size_t quad) {
    return Q5_0::Quad(block, run, quad);
  }
};
