// Q2_0: an f16 scale, and a pair of bits for each of 64 inputs, in their order.
struct Q2_0 : Q4_0 {
  static constexpr sluice_dtype kDtype = SLUICE_Q2_0;
  static constexpr int kMaxCode = 3, kZeroPoint = 1;

  template <class Block>
  static SLUICE_DECODER Words Quad(const Block& block, size_t run, size_t quad) {
    return SpreadPairs(Read<Codes>(block, 2 * run + quad / 4), quad % 4);
  }
};
