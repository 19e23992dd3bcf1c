// Q1_0: an f16 d, and a bit for each of 128 inputs, which chooses -d or d.
struct Q1_0 {
  static constexpr sluice_dtype kDtype = SLUICE_Q1_0;
  struct D : F16Field {};
  struct Codes : WordsField<4> {};
  using Fields = FieldList<D, Codes>;
  static constexpr size_t kRun = 32;
  static constexpr int kMaxCode = 1, kZeroPoint = 0;
  static constexpr bool kHasMin = true;

  template <class Block>
  static SLUICE_DECODER Words Quad(const Block& block, size_t run, size_t quad) {
    return Spread(Read<Codes>(block, run), 4 * quad, 0);
  }
  template <class Block>
  static SLUICE_DECODER Floats Scale(const Block& block, size_t /*run*/) {
    return Times(Read<D>(block), 2);
  }
  template <class Block>
  static SLUICE_DECODER Floats Min(const Block& block, size_t /*run*/) {
    return Read<D>(block);
  }
};
