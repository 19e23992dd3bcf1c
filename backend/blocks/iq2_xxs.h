// IQ2_XXS: two words for each group of 32 inputs. The first has four indices of a byte each. The
// second has 28 bits of signs, under the scale.
struct IQ2_XXS : GridFormat<codebooks::IQ2_XXS> {
  static constexpr sluice_dtype kDtype = SLUICE_IQ2_XXS;
  struct Groups : WordsField<16> {};
  using Fields = FieldList<D, Groups>;
  static constexpr size_t kRun = 32;

  template <class Block>
  static SLUICE_DECODER Words LowIndices(const Block& block, size_t group) {
    return Read<Groups>(block, 2 * group);
  }
  template <class Block>
  static SLUICE_DECODER Words Signs(const Block& block, size_t group) {
    return SignsOf28Bits(Read<Groups>(block, 2 * group + 1));
  }
  template <class Block>
  static SLUICE_DECODER Floats SubScale(const Block& block, size_t group) {
    return OddScale(Moved(Read<Groups>(block, 2 * group + 1), 28, 0, 0xF), 0.125f);
  }
};
