// TQ2_0: the bit pairs of Q2_K, less 1, and one f16 scale for all 256.
struct TQ2_0 {
  static constexpr sluice_dtype kDtype = SLUICE_TQ2_0;
  struct Codes : WordsField<16> {};
  struct D : F16Field {};
  using Fields = FieldList<Codes, D>;
  static constexpr size_t kRun = 32;
  static constexpr int kMaxCode = 3, kZeroPoint = 1;
  static constexpr bool kHasMin = false;

  template <class Block>
  static SLUICE_DECODER Words Quad(const Block& block, size_t group, size_t quad) {
    return Moved(Read<Codes>(block, group / 4 * 8 + quad), group % 4 * 2, 0, 0x03030303);
  }
  template <class Block>
  static SLUICE_DECODER Floats SubScale(const Block& /*block*/, size_t /*group*/) {
    return Affine(Splat(1), 1, 0);
  }
};
