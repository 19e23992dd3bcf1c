// What the IQ2 and IQ3 formats share. An index into a grid gives the magnitudes of four or eight
// weights, and each weight has a sign bit. A run has a 4-bit scale s, which stands for 2 s + 1
// times a constant.
template <class Book>
struct GridFormat {
  using Grid = GridFormat;
  using Codebook = Book;
  struct D : F16Field {};
  static constexpr int kZeroPoint = Book::kLevels[sizeof(Book::kLevels) - 1];
  static constexpr int kMaxCode = 2 * kZeroPoint;
  static constexpr bool kHasMin = false;

  // The code of a level, whose index is the low three bits. The fourth is the sign.
  static constexpr uint8_t At(size_t nibble) {
    const int level = nibble % 8 < sizeof(Book::kLevels) ? Book::kLevels[nibble % 8] : 0;
    return kZeroPoint + (nibble < 8 ? level : -level);
  }

 protected:
  // Quad `quad` of the grid entry whose index is half `which` of `pair`. Its signs are the four
  // bits of `signs` from `first_sign` on.
  template <class Block>
  static SLUICE_DECODER Words Signed(const Block& block, Words pair, size_t which, size_t quad,
                                     Words signs, size_t first_sign) {
    return GridCodes<Grid>(block, pair, which, quad, signs, first_sign);
  }

  template <class Block>
  static SLUICE_DECODER Floats OddScale(const Block& block, Words nibble, float unit) {
    return Mul(Read<D>(block), Affine(nibble, 2 * unit, unit));
  }

  // Bytes `first` and `first` + 2, as a pair of indices.
  static SLUICE_DECODER Words BytePair(Words words, size_t first) {
    return Moved(words, 8 * first, 0, 0x00FF00FF);
  }

  // Some formats store seven signs of eight. The eighth makes the number of negatives even.
  static SLUICE_DECODER Words WithEighthSigns(Words sevens) {
    Words parity = Xor(sevens, Moved(sevens, 0, 4, ~0u));
    parity = Xor(parity, Moved(parity, 0, 2, ~0u));
    parity = Xor(parity, Moved(parity, 0, 1, ~0u));
    return Or(sevens, Moved(parity, 0, 0, 0x80808080));
  }

  // The signs of 32 weights, from four times seven bits in a row.
  static SLUICE_DECODER Words SignsOf28Bits(Words bits) {
    const Words halves = Or(Moved(bits, 0, 0, 0x3FFF), Moved(bits, 14, 16, 0x3FFF0000));
    return WithEighthSigns(Or(Moved(halves, 0, 0, 0x007F007F), Moved(halves, 7, 8, 0x7F007F00)));
  }
};
