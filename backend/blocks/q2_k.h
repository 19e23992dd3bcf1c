// Q2_K: 16 runs of 16 inputs. Each has a byte with its scale in the low nibble and its min in the
// high one, which two f16 values multiply. Each half of the block has 32 bytes of codes, and its
// input i is bit pair i / 32 of byte i % 32.
struct Q2_K {
  static constexpr sluice_dtype kDtype = SLUICE_Q2_K;
  struct Factors : WordsField<4> {};
  struct Codes : WordsField<16> {};
  struct D : F16Field {};
  struct DMin : F16Field {};
  using Fields = FieldList<Factors, Codes, D, DMin>;
  static constexpr size_t kRun = 16;
  static constexpr int kMaxCode = 3, kZeroPoint = 0;
  static constexpr bool kHasMin = true;

  template <class Block>
  static SLUICE_DECODER Words Quad(const Block& block, size_t run, size_t quad) {
    return Moved(Read<Codes>(block, run / 8 * 8 + run % 2 * 4 + quad), run / 2 % 4 * 2, 0,
                 0x03030303);
  }
  template <class Block>
  static SLUICE_DECODER Floats SubScale(const Block& block, size_t run) {
    return Affine(ReadBits<Factors, 4>(block, 2 * run), 1, 0);
  }
  template <class Block>
  static SLUICE_DECODER Floats Min(const Block& block, size_t run) {
    return Mul(Read<DMin>(block), Affine(ReadBits<Factors, 4>(block, 2 * run + 1), 1, 0));
  }
};
