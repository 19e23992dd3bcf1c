// IQ3_S: each four inputs have a 9-bit index, split into a byte and a bit. Each input has a sign.
struct IQ3_S : GridFormat<codebooks::IQ3_S> {
  static constexpr sluice_dtype kDtype = SLUICE_IQ3_S;
  struct LowBytes : WordsField<16> {};
  struct HighBits : WordsField<2> {};
  struct SignBits : WordsField<8> {};
  struct Scales : WordsField<1> {};
  using Fields = FieldList<D, LowBytes, HighBits, SignBits, Scales>;
  static constexpr size_t kRun = 32;

  template <class Block>
  static SLUICE_DECODER Words LowIndices(const Block& block, size_t n) {
    return Read<LowBytes>(block, n);
  }
  template <class Block>
  static SLUICE_DECODER Words HighIndices(const Block& block, size_t n) {
    return Spread(ReadBits<HighBits, 8>(block, n / 2), n % 2 * 4, 0);
  }
  template <class Block>
  static SLUICE_DECODER Words Signs(const Block& block, size_t group) {
    return Read<SignBits>(block, group);
  }
  template <class Block>
  static SLUICE_DECODER Floats SubScale(const Block& block, size_t group) {
    return OddScale(ReadBits<Scales, 4>(block, group), 1);
  }
};
