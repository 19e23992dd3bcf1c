// NVFP4: four scales of a byte each, and then eight bytes of MXFP4's nibbles for each 16 inputs. A
// scale is an E4M3 float. As in ggml, its sign is ignored, and 0x7F is 0.
struct NVFP4 : MXFP4 {
  static constexpr sluice_dtype kDtype = SLUICE_NVFP4;
  struct Scales : WordsField<1> {};
  struct Codes : WordsField<8> {};
  using Fields = FieldList<Scales, Codes>;
  static constexpr size_t kRun = 16;

  template <class Block>
  static SLUICE_DECODER Words Quad(const Block& block, size_t run, size_t quad) {
    return LookUpNibbles<MXFP4>(Read<Codes>(block, 2 * run + quad % 2), quad / 2);
  }
  // As an f16, those bits are 2^-8 of the scale. The codebook is doubled.
  template <class Block>
  static SLUICE_DECODER Floats Scale(const Block& block, size_t run) {
    return Times(FromHalf(Moved(ZeroIf(ReadBits<Scales, 8>(block, run), 0x7F), 0, 7, 0x3F80)), 128);
  }
};
