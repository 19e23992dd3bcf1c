// Q4_0: an f16 scale, and 16 bytes whose low nibbles are inputs 0 to 15, the high ones 16 to 31.
struct Q4_0 {
  static constexpr sluice_dtype kDtype = SLUICE_Q4_0;
  static constexpr size_t kHalves = 1, kHalvesAt = 0, kWordsAt = 2;
  static constexpr size_t kRun = 32;
  static constexpr int kBits = 4;
  static constexpr int kCentre = 8;
  static constexpr bool kHasMin = false;

  static HWY_INLINE Words Quad(BlockView block, size_t /*run*/, size_t quad) {
    return Nibbles(block.Word(quad % 4), quad / 4);
  }
  static HWY_INLINE VF Scale(BlockView block, size_t /*run*/) { return block.Half(0); }
};
