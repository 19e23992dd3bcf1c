// Q3_K: the codes of Q2_K, under 32 bytes in which bit i / 32 of byte i % 32 is the third bit of
// input i. Run r has a 6-bit scale, stored plus 32: nibble r / 8 of byte r % 8 of LowScales, under
// bit pair r / 4 of byte r % 4 of HighScales.
struct Q3_K {
  static constexpr sluice_dtype kDtype = SLUICE_Q3_K;
  struct ThirdBits : WordsField<8> {};
  struct LowScales : WordsField<2> {};
  struct HighScales : WordsField<1> {};
  struct D : F16Field {};
  using Fields = FieldList<ThirdBits, Q2_K::Codes, LowScales, HighScales, D>;
  static constexpr size_t kRun = 16;
  static constexpr int kMaxCode = 7, kZeroPoint = 4;
  static constexpr bool kHasMin = false;

  template <class Block>
  static SLUICE_DECODER Words Quad(const Block& block, size_t run, size_t quad) {
    const Words third = Read<ThirdBits>(block, run % 2 * 4 + quad);
    return Or(Q2_K::Quad(block, run, quad), Moved(third, run / 2, 2, 0x04040404));
  }
  template <class Block>
  static SLUICE_DECODER Floats SubScale(const Block& block, size_t run) {
    const Words low = ReadBits<LowScales, 4>(block, run % 8 * 2 + run / 8);
    const Words high = Moved(Read<HighScales>(block), run % 4 * 8 + run / 4 * 2, 4, 0x30);
    return Affine(Or(low, high), 1, -32);
  }
};
