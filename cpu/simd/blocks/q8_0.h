// Q8_0: an f16 scale, and 32 signed bytes.
struct Q8_0 {
  static constexpr sluice_dtype kDtype = SLUICE_Q8_0;
  static constexpr size_t kHalves = 1, kHalvesAt = 0, kWordsAt = 2;
  static constexpr size_t kRun = 32;
  static constexpr int kBits = 8;
  static constexpr int kCentre = kDotKind == DotKind::kUnsignedQuads ? 128 : 0;
  static constexpr bool kHasMin = false;

  static HWY_INLINE Words Quad(BlockView block, size_t /*run*/, size_t quad) {
    return hn::Xor(block.Word(quad), hn::Set(DWords(), 0x01010101u * kCentre));
  }
  static HWY_INLINE VF Scale(BlockView block, size_t /*run*/) { return block.Half(0); }
};
