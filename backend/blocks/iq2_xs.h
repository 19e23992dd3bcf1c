// IQ2_XS: each eight inputs have 16 bits, which are a 9-bit index under seven signs.
struct IQ2_XS : GridFormat<codebooks::IQ2_XS> {
  static constexpr sluice_dtype kDtype = SLUICE_IQ2_XS;
  struct Entries : WordsField<16> {};
  struct Scales : WordsField<2> {};
  using Fields = FieldList<D, Entries, Scales>;
  static constexpr size_t kRun = 16;

  // The bytes of two words interleave in fewer steps than they concatenate.
  static SLUICE_DECODER constexpr size_t ByteOf(size_t entry) { return entry % 2 * 2 + entry / 2; }

  template <class Block>
  static SLUICE_DECODER Words LowIndices(const Block& block, size_t group) {
    return Bytes(block, group, 0);
  }
  template <class Block>
  static SLUICE_DECODER Words HighIndices(const Block& block, size_t group) {
    return Moved(Bytes(block, group, 1), 0, 0, 0x01010101);
  }
  template <class Block>
  static SLUICE_DECODER Words Signs(const Block& block, size_t group) {
    return WithEighthSigns(Moved(Bytes(block, group, 1), 1, 0, 0x7F7F7F7F));
  }
  template <class Block>
  static SLUICE_DECODER Floats SubScale(const Block& block, size_t run) {
    return OddScale(ReadBits<Scales, 4>(block, run), 0.125f);
  }

 private:
  // The low (0) or high (1) byte of a group's four entries.
  template <class Block>
  static SLUICE_DECODER Words Bytes(const Block& block, size_t group, size_t which) {
    return Or(Moved(Read<Entries>(block, 2 * group), 8 * which, 0, 0x00FF00FF),
              Moved(Read<Entries>(block, 2 * group + 1), 8 * which, 8, 0xFF00FF00));
  }
};
