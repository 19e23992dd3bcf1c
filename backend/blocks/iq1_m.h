// IQ1_M: each eight inputs have a byte and a nibble: an 11-bit index, and the sign of their shift.
// Four 16-bit fields then hold four 3-bit scales each, under a nibble of the block's f16.
struct IQ1_M : GridFormat<codebooks::IQ1, 8> {
  static constexpr sluice_dtype kDtype = SLUICE_IQ1_M;
  struct LowBytes : WordsField<8> {};
  struct HighNibbles : WordsField<4> {};
  struct Scales : WordsField<2> {};
  using Fields = FieldList<LowBytes, HighNibbles, Scales>;
  static constexpr size_t kRun = 16;

  template <class Block>
  static SLUICE_DECODER Words LowIndices(const Block& block, size_t group) {
    return Read<LowBytes>(block, group);
  }
  template <class Block>
  static SLUICE_DECODER Words HighIndices(const Block& block, size_t group) {
    return Moved(InBytes(block, group), 0, 0, 0x07070707);
  }
  template <class Block>
  static SLUICE_DECODER Words Signs(const Block& block, size_t group) {
    return Moved(InBytes(block, group), 3, 0, 0x01010101);
  }
  template <class Block>
  static SLUICE_DECODER Floats SubScale(const Block& block, size_t run) {
    return OddScale(Moved(Read<Scales>(block, run / 8), run / 4 % 2 * 16 + run % 4 * 3, 0, 7), 1);
  }

 private:
  // The group's four nibbles, each at the bottom of a byte.
  template <class Block>
  static SLUICE_DECODER Words InBytes(const Block& block, size_t group) {
    const Words word = Read<HighNibbles>(block, group / 2);
    const size_t from = group % 2 * 16;
    const Words halves = Or(Moved(word, from, 0, 0xFF), Moved(word, from + 8, 16, 0xFF0000));
    return Or(halves, Moved(halves, 0, 4, ~0u));
  }
};

template <class Block>
SLUICE_DECODER Floats BlockScale(IQ1_M /*format*/, const Block& block) {
  const Words low = Read<IQ1_M::Scales>(block, 0), high = Read<IQ1_M::Scales>(block, 1);
  const Words bits = Or(Or(Moved(low, 12, 0, 0xF), Moved(low, 28, 4, 0xF0)),
                        Or(Moved(high, 12, 8, 0xF00), Moved(high, 28, 12, 0xF000)));
  return Times(FromHalf(bits), 0.125f);
}
