// IQ3_XXS: each four inputs have an index of one byte. Then each group of 32 has a word with 28
// bits of signs, under the scale.
struct IQ3_XXS : GridFormat<codebooks::IQ3_XXS> {
  static constexpr sluice_dtype kDtype = SLUICE_IQ3_XXS;
  struct Indices : WordsField<16> {};
  struct SignsAndScales : WordsField<8> {};
  using Fields = FieldList<D, Indices, SignsAndScales>;
  static constexpr size_t kRun = 32;

  template <class Block>
  static SLUICE_DECODER Words LowIndices(const Block& block, size_t n) {
    return Read<Indices>(block, n);
  }
  template <class Block>
  static SLUICE_DECODER Words Signs(const Block& block, size_t group) {
    return SignsOf28Bits(Read<SignsAndScales>(block, group));
  }
  template <class Block>
  static SLUICE_DECODER Floats SubScale(const Block& block, size_t group) {
    return OddScale(Moved(Read<SignsAndScales>(block, group), 28, 0, 0xF), 0.25f);
  }
};
