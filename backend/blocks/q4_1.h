// Q4_1: Q4_0 with no zero point, and a second f16 that is added to every weight.
struct Q4_1 : Q4_0 {
  static constexpr sluice_dtype kDtype = SLUICE_Q4_1;
  struct Offset : F16Field {};
  using Fields = FieldList<D, Offset, Codes>;
  static constexpr int kZeroPoint = 0;
  static constexpr bool kHasMin = true;

  template <class Block>
  static SLUICE_DECODER Floats Min(const Block& block, size_t /*run*/) {
    return Neg(Read<Offset>(block));
  }
};
