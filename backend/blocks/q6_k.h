// Q6_K: 128 bytes of nibbles, 64 of the upper two bits, a signed byte of scale for each 16 inputs,
// and an f16 that multiplies those. Each half of the block has 64 bytes of the first and 32 of the
// second. Its input i is nibble i / 64 of byte i % 64, under bit pair i / 32 of byte i % 32.
struct Q6_K : ScalesInBytes<true> {
  static constexpr sluice_dtype kDtype = SLUICE_Q6_K;
  struct LowBits : WordsField<32> {};
  struct HighBits : WordsField<16> {};
  struct Scales : WordsField<4> {};
  struct D : F16Field {};
  using Fields = FieldList<LowBits, HighBits, Scales, D>;
  static constexpr size_t kRun = 16;
  static constexpr int kMaxCode = 63, kZeroPoint = 32;
  static constexpr bool kHasMin = false;

  template <class Block>
  static SLUICE_DECODER Words Quad(const Block& block, size_t run, size_t quad) {
    const size_t half = run / 8;
    const Words low = Read<LowBits>(block, half * 16 + run % 4 * 4 + quad);
    const Words high = Read<HighBits>(block, half * 8 + run % 2 * 4 + quad);
    return Or(Nibbles(low, run / 4 % 2), Moved(high, run / 2 % 4 * 2, 4, 0x30303030));
  }
  template <class Block>
  static SLUICE_DECODER Words SubScales(const Block& block, size_t n) {
    return Read<Scales>(block, n);
  }
};
