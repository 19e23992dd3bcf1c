// IQ3_S: each four inputs have a 9-bit index, split into a byte and a bit. Each input has a sign.
struct IQ3_S : GridFormat<codebooks::IQ3_S> {
  static constexpr sluice_dtype kDtype = SLUICE_IQ3_S;
  struct LowIndices : WordsField<16> {};
  struct HighIndices : WordsField<2> {};
  struct Signs : WordsField<8> {};
  struct Scales : WordsField<1> {};
  using Fields = FieldList<D, LowIndices, HighIndices, Signs, Scales>;
  static constexpr size_t kRun = 32;

  template <class Block>
  static SLUICE_DECODER Words Quad(const Block& block, size_t group, size_t quad) {
    // Quads `first` and `first` + 2 make a pair.
    const size_t first = quad / 4 * 4 + quad % 2;
    const Words high = ReadBits<HighIndices, 8>(block, group);
    const Words pair = Or(BytePair(Read<LowIndices>(block, 2 * group + quad / 4), quad % 2),
                          Or(Moved(high, first, 8, 0x100), Moved(high, first + 2, 24, 0x1000000)));
    return Signed(block, pair, quad / 2 % 2, 0, Read<Signs>(block, group), 4 * quad);
  }
  template <class Block>
  static SLUICE_DECODER Floats Scale(const Block& block, size_t group) {
    return OddScale(block, ReadBits<Scales, 4>(block, group), 1);
  }
};
