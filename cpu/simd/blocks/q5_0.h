// Q5_0: Q4_0, with a word before the nibbles whose bit i is the fifth bit of input i.
struct Q5_0 : Q4_0 {
  static constexpr sluice_dtype kDtype = SLUICE_Q5_0;
  static constexpr int kBits = 5;
  static constexpr int kCentre = 16;

  static HWY_INLINE Words Quad(BlockView block, size_t /*run*/, size_t quad) {
    // Each byte of the quad gets a copy of the byte that has its bit, and tests that bit.
    const hn::Repartition<uint8_t, DWords> d;
    const uint32_t byte = 0x01010101u * static_cast<uint32_t>(quad / 2);
    const auto from = hn::Dup128VecFromValues(DWords(), byte, byte + 0x04040404, byte + 0x08080808,
                                              byte + 0x0C0C0C0C);
    const auto copies = hn::TableLookupBytes(hn::BitCast(d, block.Word(0)), hn::BitCast(d, from));
    const auto bit = hn::BitCast(d, hn::Set(DWords(), 0x08040201u << (quad % 2 * 4)));
    const auto fifth = hn::IfThenElseZero(hn::TestBit(copies, bit), hn::Set(d, uint8_t{16}));
    return hn::Or(Nibbles(block.Word(1 + quad % 4), quad / 4), hn::BitCast(DWords(), fifth));
  }
};
