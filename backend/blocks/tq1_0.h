// TQ1_0: codes in base 3, less 1, under one f16. A byte is a fraction of 256, whose digits are
// codes. The first 160 inputs are the five digits of 32 bytes, the next 80 those of 16 bytes, and
// the last 16 four digits of four.
struct TQ1_0 {
  static constexpr sluice_dtype kDtype = SLUICE_TQ1_0;
  struct Codes : WordsField<13> {};
  struct D : F16Field {};
  using Fields = FieldList<Codes, D>;
  static constexpr size_t kRun = 32;
  static constexpr int kMaxCode = 2, kZeroPoint = 1;
  static constexpr bool kHasMin = false;

  template <class Block>
  static SLUICE_DECODER Words Quad(const Block& block, size_t group, size_t quad) {
    const size_t index = 8 * group + quad;
    const size_t word = index < 40 ? quad : index < 60 ? 8 + quad % 4 : 12;
    const size_t digit = index < 40 ? group : index < 60 ? index / 4 - 10 : index - 60;
    constexpr uint64_t kPowersOfThree = 0x51'1B'09'03'01;
    return FirstTrits(Read<Codes>(block, word), kPowersOfThree >> 8 * digit & 0xFF);
  }
  template <class Block>
  static SLUICE_DECODER Floats SubScale(const Block& /*block*/, size_t /*group*/) {
    return Affine(Splat(1), 1, 0);
  }
};
