// What the IQ1, IQ2 and IQ3 formats share. An index into a grid gives the levels of four or eight
// weights. A run has a scale s of 3 or 4 bits, which stands for 2 s + 1 times a constant.
//
// In IQ2 and IQ3 the levels are magnitudes, and each weight has a sign bit. In IQ1 they are -1, 0
// and 1, and kPerSign weights share the sign of 1/8 that is added; its codes count eighths.
//
// In place of Quad, such a format gives:
//
//   LowIndices(block, n)    the low bytes of the indices of entries 4 n to 4 n + 3
//   HighIndices(block, n)   their high bytes, if the grid has over 256 entries
//   Signs(block, group)     a bit for each of 32 weights; in IQ2, a byte for each entry
//                           A shared sign is the byte of its first weight's bit, as 0 or 1
template <class Book, size_t kPerSign = 1>
struct GridFormat {
  using Grid = GridFormat;
  using Codebook = Book;
  struct D : F16Field {};
  static constexpr size_t kWeightsPerSign = kPerSign;
  static constexpr int kZeroPoint = kPerSign > 1 ? 9 : Book::kLevels[sizeof(Book::kLevels) - 1];
  static constexpr int kMaxCode = 2 * kZeroPoint;
  static constexpr bool kHasMin = false;

  // The code of a level, whose index is the low three bits. The fourth is the sign.
  static constexpr uint8_t At(size_t nibble) {
    const int level = nibble % 8 < sizeof(Book::kLevels) ? Book::kLevels[nibble % 8] : 0;
    const int sign = nibble < 8 ? 1 : -1;
    return kZeroPoint + (kPerSign > 1 ? 8 * level + sign : sign * level);
  }

  static constexpr size_t kQuadsPerEntry = Book::kWeightsPerEntry / 4;

  // The byte of those words that belongs to each of their four entries.
  static SLUICE_DECODER constexpr size_t ByteOf(size_t entry) { return entry; }

  template <class Block>
  static SLUICE_DECODER Words HighIndices(const Block& /*block*/, size_t /*n*/) {
    return Splat(0);
  }

  template <class Block>
  static SLUICE_DECODER Words Quad(const Block& block, size_t run, size_t quad) {
    using F = typename Block::Format;
    const size_t index = run * F::kRun / 4 + quad;
    const size_t entry = index / kQuadsPerEntry, part = index % kQuadsPerEntry;
    const size_t byte = F::ByteOf(entry % 4);
    return GridCodes<Grid>(block,
                           Or(Moved(F::LowIndices(block, entry / 4), 8 * byte, 0, 0xFF),
                              Moved(F::HighIndices(block, entry / 4), 8 * byte, 8, 0x700)),
                           part, F::Signs(block, index / 8),
                           kQuadsPerEntry == 2 ? 8 * byte + 4 * part : index % 8 * 4);
  }

 protected:
  static SLUICE_DECODER Floats OddScale(Words nibble, float unit) {
    return Affine(nibble, 2 * unit, unit);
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
