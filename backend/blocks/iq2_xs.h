// IQ2_XS: each eight inputs have 16 bits, which are a 9-bit index under seven signs.
struct IQ2_XS : GridFormat<codebooks::IQ2_XS> {
  static constexpr sluice_dtype kDtype = SLUICE_IQ2_XS;
  struct Entries : WordsField<16> {};
  struct Scales : WordsField<2> {};
  using Fields = FieldList<D, Entries, Scales>;
  static constexpr size_t kRun = 16;

  template <class Block>
  static SLUICE_DECODER Words Quad(const Block& block, size_t run, size_t quad) {
    const Words two = Read<Entries>(block, run);
    return Signed(block, Moved(two, 0, 0, 0x01FF01FF), quad / 2, quad % 2,
                  WithEighthSigns(Moved(two, 9, 0, 0x007F007F)), quad / 2 * 16 + quad % 2 * 4);
  }
  template <class Block>
  static SLUICE_DECODER Floats Scale(const Block& block, size_t run) {
    return OddScale(block, ReadBits<Scales, 4>(block, run), 0.125f);
  }
};
