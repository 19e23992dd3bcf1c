// MXFP4: a byte e, and the nibbles of Q4_0, each a 4-bit float. The codebook doubles those to make
// them integers, so the scale is half of 2^(e - 127). As in ggml, e = 255 is no NaN.
struct MXFP4 {
  static constexpr sluice_dtype kDtype = SLUICE_MXFP4;
  struct Exponent : UnsignedField<uint8_t> {};
  using Fields = FieldList<Exponent, Q4_0::Codes>;
  static constexpr size_t kRun = 32;
  static constexpr int kMaxCode = 24, kZeroPoint = 12;
  static constexpr bool kHasMin = false;

  static constexpr uint8_t At(size_t nibble) {
    return codebooks::MXFP4::kLevels[nibble] + kZeroPoint;
  }
  template <class Block>
  static SLUICE_DECODER Words Quad(const Block& block, size_t /*run*/, size_t quad) {
    return LookUpNibbles<MXFP4>(Read<Q4_0::Codes>(block, quad % 4), quad / 4);
  }
  template <class Block>
  static SLUICE_DECODER Floats Scale(const Block& block, size_t /*run*/) {
    return HalfPowerOfTwo(Read<Exponent>(block));
  }
};
