// IQ2_S: each eight inputs have a 10-bit index, split into a byte and a bit pair, and a byte of
// signs.
struct IQ2_S : GridFormat<codebooks::IQ2_S> {
  static constexpr sluice_dtype kDtype = SLUICE_IQ2_S;
  struct LowIndices : WordsField<8> {};
  struct Signs : WordsField<8> {};
  struct HighIndices : WordsField<2> {};
  struct Scales : WordsField<2> {};
  using Fields = FieldList<D, LowIndices, Signs, HighIndices, Scales>;
  static constexpr size_t kRun = 16;

  template <class Block>
  static SLUICE_DECODER Words Quad(const Block& block, size_t run, size_t quad) {
    // Two runs share each word. Entry e of the first is paired with entry e of the second.
    const size_t group = run / 2;
    const size_t entry = quad / 2;
    const Words high = ReadBits<HighIndices, 8>(block, group);
    const Words pair =
        Or(BytePair(Read<LowIndices>(block, group), entry),
           Or(Moved(high, 2 * entry, 8, 0x300), Moved(high, 2 * entry + 4, 24, 0x3000000)));
    return Signed(block, pair, run % 2, quad % 2, Read<Signs>(block, group),
                  run % 2 * 16 + 4 * quad);
  }
  template <class Block>
  static SLUICE_DECODER Floats Scale(const Block& block, size_t run) {
    return OddScale(block, ReadBits<Scales, 4>(block, run), 0.125f);
  }
};
