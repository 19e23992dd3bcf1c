// Q4_K: eight groups of 32 inputs. Two f16 values multiply each group's 6-bit scale and min, which
// fill three words. Then each 32 bytes hold two groups, one in the low nibbles and one in the high.
struct Q4_K : ScalesInBytes<false> {
  static constexpr sluice_dtype kDtype = SLUICE_Q4_K;
  struct D : F16Field {};
  struct DMin : F16Field {};
  struct Factors : WordsField<3> {};
  struct Codes : WordsField<32> {};
  using Fields = FieldList<D, DMin, Factors, Codes>;
  static constexpr size_t kRun = 32;
  static constexpr int kMaxCode = 15, kZeroPoint = 0;
  static constexpr bool kHasMin = true;

  template <class Block>
  static SLUICE_DECODER Words Quad(const Block& block, size_t group, size_t quad) {
    return Nibbles(Read<Codes>(block, group / 2 * 8 + quad), group % 2);
  }
  template <class Block>
  static SLUICE_DECODER Words SubScales(const Block& block, size_t n) {
    return FourFactors(block, n, 0);
  }
  template <class Block>
  static SLUICE_DECODER Floats Min(const Block& block, size_t group) {
    return Mul(Read<DMin>(block), UnsignedByte(FourFactors(block, group / 4, 1), group % 4));
  }

 private:
  // Four scales (which = 0) or mins (1). For group g < 4, it is the low six bits of byte g of word
  // `which`. For g >= 4, bits 4 and 5 are the top two of byte g - 4 of that word, and bits 0 to 3
  // are nibble `which` of byte g - 4 of word 2.
  template <class Block>
  static SLUICE_DECODER Words FourFactors(const Block& block, size_t n, size_t which) {
    const Words own = Read<Factors>(block, which);
    return n == 0 ? Moved(own, 0, 0, 0x3F3F3F3F)
                  : Or(Moved(own, 6, 4, 0x30303030), Nibbles(Read<Factors>(block, 2), which));
  }
};
