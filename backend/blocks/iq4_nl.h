// IQ4_NL: Q4_0, whose nibbles choose among 16 unevenly spaced levels.
struct IQ4_NL : Q4_0 {
  static constexpr sluice_dtype kDtype = SLUICE_IQ4_NL;
  static constexpr int kMaxCode = 255, kZeroPoint = 128;

  static constexpr uint8_t At(size_t nibble) {
    return codebooks::IQ4::kLevels[nibble] + kZeroPoint;
  }
  template <class Block>
  static SLUICE_DECODER Words Quad(const Block& block, size_t /*run*/, size_t quad) {
    return LookUpNibbles<IQ4_NL>(Read<Codes>(block, quad % 4), quad / 4);
  }
};
