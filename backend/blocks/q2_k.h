// Q2_K: 16 runs of 16 inputs. Each has a byte with its scale in the low nibble and its min in the
// high one, which two f16 values multiply. Each half of the block has 32 bytes of codes, and its
// input i is bit pair i / 32 of byte i % 32.
//
// The codes of every other group are left at four times their value, which saves a shift. So the
// other groups' scales are multiplied by 4, and the block's is divided.
struct Q2_K : ScalesInBytes<false> {
  static constexpr sluice_dtype kDtype = SLUICE_Q2_K;
  struct Factors : WordsField<4> {};
  struct Codes : WordsField<16> {};
  struct D : F16Field {};
  struct DMin : F16Field {};
  using Fields = FieldList<Factors, Codes, D, DMin>;
  static constexpr size_t kRun = 16;
  static constexpr int kMaxCode = 12, kZeroPoint = 0;
  static constexpr bool kHasMin = true;

  template <class Block>
  static SLUICE_DECODER Words Quad(const Block& block, size_t run, size_t quad) {
    return Moved(Read<Codes>(block, run / 8 * 8 + run % 2 * 4 + quad), run / 4 % 2 * 4, 0,
                 run / 2 % 2 == 0 ? 0x03030303 : 0x0C0C0C0C);
  }
  template <class Block>
  static SLUICE_DECODER Words SubScales(const Block& block, size_t n) {
    const Words factors = Read<Factors>(block, n);
    return Or(Moved(factors, 0, 2, 0x3C3C), Moved(factors, 0, 0, 0x0F0F0000));
  }
  template <class Block>
  static SLUICE_DECODER Floats Min(const Block& block, size_t run) {
    return Mul(Read<DMin>(block), UnsignedByte(Nibbles(Read<Factors>(block, run / 4), 1), run % 4));
  }
};

template <class Block>
SLUICE_DECODER Floats BlockScale(Q2_K /*format*/, const Block& block) {
  return Times(Read<Q2_K::D>(block), 0.25f);
}
