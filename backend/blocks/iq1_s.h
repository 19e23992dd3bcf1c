// IQ1_S: each eight inputs have an 11-bit index, whose low byte comes first. Each group of 32 then
// has 16 bits: the rest of its four indices, a 3-bit scale, and the sign of its shift.
struct IQ1_S : GridFormat<codebooks::IQ1, 32> {
  static constexpr sluice_dtype kDtype = SLUICE_IQ1_S;
  struct LowBytes : WordsField<8> {};
  struct Groups : WordsField<4> {};
  using Fields = FieldList<D, LowBytes, Groups>;
  static constexpr size_t kRun = 32;

  template <class Block>
  static SLUICE_DECODER Words LowIndices(const Block& block, size_t group) {
    return Read<LowBytes>(block, group);
  }
  template <class Block>
  static SLUICE_DECODER Words HighIndices(const Block& block, size_t group) {
    const Words halves = Or(Part(block, group, 0, 0, 0x3F), Part(block, group, 6, 16, 0x3F0000));
    return Moved(Or(halves, Moved(halves, 0, 5, ~0u)), 0, 0, 0x07070707);
  }
  template <class Block>
  static SLUICE_DECODER Words Signs(const Block& block, size_t group) {
    return Part(block, group, 15, 0, 1);
  }
  template <class Block>
  static SLUICE_DECODER Floats SubScale(const Block& block, size_t group) {
    return OddScale(Part(block, group, 12, 0, 7), 1);
  }

 private:
  template <class Block>
  static SLUICE_DECODER Words Part(const Block& block, size_t group, size_t from, size_t to,
                                   uint32_t mask) {
    return Moved(Read<Groups>(block, group / 2), group % 2 * 16 + from, to, mask);
  }
};

template <class Block>
SLUICE_DECODER Floats BlockScale(IQ1_S /*format*/, const Block& block) {
  return Times(Read<IQ1_S::D>(block), 0.125f);
}
