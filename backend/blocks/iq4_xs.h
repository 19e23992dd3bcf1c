// IQ4_XS: eight groups, each with the nibbles of an IQ4_NL block. A group's scale has six bits, and
// is stored plus 32.
struct IQ4_XS {
  static constexpr sluice_dtype kDtype = SLUICE_IQ4_XS;
  struct D : F16Field {};
  struct HighScales : UnsignedField<uint16_t> {};
  struct LowScales : WordsField<1> {};
  struct Codes : WordsField<32> {};
  using Fields = FieldList<D, HighScales, LowScales, Codes>;
  static constexpr size_t kRun = 32;
  static constexpr int kMaxCode = 255, kZeroPoint = 128;
  static constexpr bool kHasMin = false;

  template <class Block>
  static SLUICE_DECODER Words Quad(const Block& block, size_t group, size_t quad) {
    return LookUpNibbles<IQ4_NL>(Read<Codes>(block, 4 * group + quad % 4), quad / 4);
  }
  template <class Block>
  static SLUICE_DECODER Floats SubScale(const Block& block, size_t group) {
    const Words high = Moved(Read<HighScales>(block), 2 * group, 4, 0x30);
    return Affine(Or(ReadBits<LowScales, 4>(block, group), high), 1, -32);
  }
};
