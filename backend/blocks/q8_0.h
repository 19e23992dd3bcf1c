// Q8_0: an f16 scale, and 32 signed bytes. Flipping a byte's top bit adds 128 to it.
struct Q8_0 {
  static constexpr sluice_dtype kDtype = SLUICE_Q8_0;
  struct D : F16Field {};
  struct Codes : WordsField<8> {};
  using Fields = FieldList<D, Codes>;
  static constexpr size_t kRun = 32;
  static constexpr int kMaxCode = 255, kZeroPoint = 128;
  static constexpr bool kHasMin = false;

  template <class Block>
  static SLUICE_DECODER Words Quad(const Block& block, size_t /*run*/, size_t quad) {
    return Xor(Read<Codes>(block, quad), Splat(0x80808080));
  }
  template <class Block>
  static SLUICE_DECODER Floats Scale(const Block& block, size_t /*run*/) {
    return Read<D>(block);
  }
};
