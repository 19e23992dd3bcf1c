// IQ2_S: each eight inputs have a 10-bit index, split into a byte and a bit pair, and a byte of
// signs.
struct IQ2_S : GridFormat<codebooks::IQ2_S> {
  static constexpr sluice_dtype kDtype = SLUICE_IQ2_S;
  struct LowBytes : WordsField<8> {};
  struct SignBits : WordsField<8> {};
  struct HighBits : WordsField<2> {};
  struct Scales : WordsField<2> {};
  using Fields = FieldList<D, LowBytes, SignBits, HighBits, Scales>;
  static constexpr size_t kRun = 16;

  template <class Block>
  static SLUICE_DECODER Words LowIndices(const Block& block, size_t group) {
    return Read<LowBytes>(block, group);
  }
  template <class Block>
  static SLUICE_DECODER Words HighIndices(const Block& block, size_t group) {
    const Words pairs = ReadBits<HighBits, 8>(block, group);
    const Words halves = Or(pairs, Moved(pairs, 0, 12, ~0u));
    return Moved(Or(halves, Moved(halves, 0, 6, ~0u)), 0, 0, 0x03030303);
  }
  template <class Block>
  static SLUICE_DECODER Words Signs(const Block& block, size_t group) {
    return Read<SignBits>(block, group);
  }
  template <class Block>
  static SLUICE_DECODER Floats SubScale(const Block& block, size_t run) {
    return OddScale(ReadBits<Scales, 4>(block, run), 0.125f);
  }
};
