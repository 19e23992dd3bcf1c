// IQ3_XXS: each four inputs have an index of one byte. Then each group of 32 has a word with 28
// bits of signs, under the scale.
struct IQ3_XXS : GridFormat<codebooks::IQ3_XXS> {
  static constexpr sluice_dtype kDtype = SLUICE_IQ3_XXS;
  struct Indices : WordsField<16> {};
  struct SignsAndScales : WordsField<8> {};
  using Fields = FieldList<D, Indices, SignsAndScales>;
  static constexpr size_t kRun = 32;

  template <class Block>
  static SLUICE_DECODER Words Quad(const Block& block, size_t group, size_t quad) {
    return Signed(block, BytePair(Read<Indices>(block, 2 * group + quad / 4), quad % 2),
                  quad / 2 % 2, 0, SignsOf28Bits(Read<SignsAndScales>(block, group)), 4 * quad);
  }
  template <class Block>
  static SLUICE_DECODER Floats Scale(const Block& block, size_t group) {
    return OddScale(block, Moved(Read<SignsAndScales>(block, group), 28, 0, 0xF), 0.25f);
  }
};
