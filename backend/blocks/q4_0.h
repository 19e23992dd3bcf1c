// Q4_0: an f16 scale, and 16 bytes whose low nibbles are inputs 0 to 15, the high ones 16 to 31.
struct Q4_0 {
  static constexpr sluice_dtype kDtype = SLUICE_Q4_0;
  struct D : F16Field {};
  struct Codes : WordsField<4> {};
  using Fields = FieldList<D, Codes>;
  static constexpr size_t kRun = 32;
  static constexpr int kMaxCode = 15, kZeroPoint = 8;
  static constexpr bool kHasMin = false;

  template <class Block>
  static SLUICE_DECODER Words Quad(const Block& block, size_t /*run*/, size_t quad) {
    return Nibbles(Read<Codes>(block, quad % 4), quad / 4);
  }
  template <class Block>
  static SLUICE_DECODER Floats Scale(const Block& block, size_t /*run*/) {
    return Read<D>(block);
  }
};
