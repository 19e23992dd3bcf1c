// Q3_K: the bit pairs of Q2_K, under 32 bytes in which bit i / 32 of byte i % 32 is the third bit
// of input i. Run r has a 6-bit scale, stored plus 32: nibble r / 8 of byte r % 8 of LowScales,
// under bit pair r / 4 of byte r % 4 of HighScales.
struct Q3_K : ScalesInBytes<true> {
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
    const Words pairs = Read<Q2_K::Codes>(block, run / 8 * 8 + run % 2 * 4 + quad);
    return Or(Moved(pairs, run / 2 % 4 * 2, 0, 0x03030303), Moved(third, run / 2, 2, 0x04040404));
  }
  template <class Block>
  static SLUICE_DECODER Words SubScales(const Block& block, size_t n) {
    const Words low = Nibbles(Read<LowScales>(block, n % 2), n / 2);
    const Words high = Moved(Read<HighScales>(block), 2 * n, 4, 0x30303030);
    // Less 32, with no borrow from the next byte.
    return Xor(Add(Or(low, high), Splat(0x60606060)), Splat(0x80808080));
  }
};
