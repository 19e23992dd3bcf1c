// Looks the entries of the IQ grids up, four at a time: see backend/blocks/grid.h.
//
// Each weight's level and sign are brought together in a nibble, and one table of 16 bytes then
// gives its code. The sign is the nibble's lowest bit.

#if defined(SLUICE_CPU_SIMD_BLOCKS_GRIDS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BLOCKS_GRIDS_INL_H_
#undef SLUICE_CPU_SIMD_BLOCKS_GRIDS_INL_H_
#else
#define SLUICE_CPU_SIMD_BLOCKS_GRIDS_INL_H_
#endif

#include <hwy/highway.h>

#include <array>
#include <cstdint>
#include <iterator>

#include "cpu/contracts/tokens.h"
#include "cpu/simd/blocks/operations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

template <class Grid>
struct SignedLevels {
  // An IQ1 or IQ2 level has two bits, and the bit above them is ignored.
  static constexpr uint8_t At(size_t nibble) {
    const size_t levels = Grid::Codebook::kWeightsPerEntry == 8 ? 4 : 8;
    return Grid::At(nibble / 2 % levels + nibble % 2 * 8);
  }
};

// In bit 0 of each byte, for a format whose weights share their signs.
template <class Grid>
HWY_INLINE Words SharedSigns(Words signs, size_t first_sign) {
  return RepeatByte(signs, (first_sign - first_sign % Grid::kWeightsPerSign) / 8);
}

// The grid, with each entry rewritten as `Form` has it.
template <class Book, class Form>
alignas(kCacheLine) inline constexpr auto kGridAs = [] {
  std::array<decltype(Form::Of(0)), std::size(Book::kGrid)> entries{};
  for (size_t i = 0; i < entries.size(); ++i) entries[i] = Form::Of(Book::kGrid[i]);
  return entries;
}();

// Each kind of target has:
//
//   GridLookup<F>(block).Four(block, n, use)
//       calls use(levels), where levels(byte, quad) gives that quad of the entry whose index is in
//       that byte of F::LowIndices(block, n). Each level is in bits 1 to 3 of a byte.
//   SignedCodes<Grid>(levels, signs, first_sign)

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3

// AVX-512 permutes two vectors of table in one instruction. A tree of those is faster than gathers
// for every grid. It chooses among kCount entries: by `indices`, of which the permute reads only
// the low bits, and above 256 by `high`.
template <size_t kCount, class D, class V = hn::Vec<D>>
HWY_INLINE V PermuteTree(D d, const hn::TFromD<D>* table, V indices, V high) {
  using T = hn::TFromD<D>;
  if constexpr (kCount == 2 * hn::MaxLanes(D())) {
    return hn::TwoTablesLookupLanes(d, hn::Load(d, table), hn::Load(d, table + kCount / 2),
                                    hn::Indices512<T>{indices.raw});
  } else {
    const auto upper = kCount > 256 ? hn::TestBit(high, hn::Set(d, static_cast<T>(kCount / 512)))
                                    : hn::TestBit(indices, hn::Set(d, static_cast<T>(kCount / 2)));
    return hn::IfThenElse(upper, PermuteTree<kCount / 2>(d, table + kCount / 2, indices, high),
                          PermuteTree<kCount / 2>(d, table, indices, high));
  }
}

template <class Book, class Use>
HWY_INLINE void PermuteFour(Words low, Words high, const Use& use);

template <class F>
struct GridLookup {
  template <class Block>
  HWY_INLINE explicit GridLookup(const Block& /*block*/) {}

  template <class Block, class Use>
  HWY_INLINE void Four(const Block& block, size_t n, const Use& use) const {
    PermuteFour<typename F::Codebook>(F::LowIndices(block, n), F::HighIndices(block, n), use);
  }
};

#endif

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL

// With VBMI the tree permutes bytes, once for each half of an entry's levels.
template <class Book, size_t kHalf>
struct LevelsInByte {
  static constexpr size_t kCount = Book::kWeightsPerEntry / 2;

  static constexpr uint8_t Of(uint32_t entry) {
    uint32_t byte = 0;
    for (size_t i = 0; i < kCount; ++i) {
      const size_t weight = kHalf * kCount + i;
      byte |= (entry >> (weight % 4 * 8 + weight / 4 * 4) & 0xF) << i * 8 / kCount;
    }
    return static_cast<uint8_t>(byte);
  }

  static HWY_INLINE Words LookUp(Words low, Words high) {
    const DBytes d;
    return hn::BitCast(
        DWords(), PermuteTree<std::size(Book::kGrid)>(d, kGridAs<Book, LevelsInByte>.data(),
                                                      hn::BitCast(d, low), hn::BitCast(d, high)));
  }
};

template <class Book, class Use>
HWY_INLINE void PermuteFour(Words low, Words high, const Use& use) {
  const Words first = LevelsInByte<Book, 0>::LookUp(low, high);
  const Words second = LevelsInByte<Book, 1>::LookUp(low, high);
  if constexpr (Book::kWeightsPerEntry == 8) {
    use([&](size_t byte, size_t quad)
            SLUICE_LAMBDA { return SelectBits(quad == 0 ? first : second, 8 * byte - 1, 2); });
  } else {
    const Words even = hn::BitwiseIfThenElse(Splat(0x00FF00FF), first, hn::ShiftLeft<8>(second));
    const Words odd = hn::BitwiseIfThenElse(Splat(0x00FF00FF), hn::ShiftRight<8>(first), second);
    use([&](size_t byte, size_t /*quad*/)
            SLUICE_LAMBDA { return SelectBits(byte % 2 == 0 ? even : odd, byte / 2 * 16 - 1, 4); });
  }
}

template <class Grid>
HWY_INLINE Words SignedCodes(Words levels, Words signs, size_t first_sign) {
  const Words own = Grid::kWeightsPerSign > 1 ? SharedSigns<Grid>(signs, first_sign)
                                              : SelectBits(signs, first_sign, 1);
  return LookUpLowNibbles<SignedLevels<Grid>>(
      hn::BitwiseIfThenElse(Splat(0x01010101), own, levels));
}

#else

// The whole indices of bytes `first` and `first` + 2, in the halves of each lane.
template <class Book>
HWY_INLINE Words IndexPair(Words low, Words high, size_t first) {
  const Words pair = Moved(low, 8 * first, 0, 0x00FF00FF);
  return std::size(Book::kGrid) > 256 ? hn::Or(pair, Moved(high, 8 * first, 8, 0x07000700)) : pair;
}

#if HWY_ARCH_X86 && HWY_TARGET == HWY_AVX3

// Without VBMI it permutes halves. An entry's upper two bytes are folded into the spare bits of its
// lower two.
template <class Book>
struct FoldedLevels {
  static constexpr size_t kBits = 16 / Book::kWeightsPerEntry;
  static constexpr uint16_t Of(uint32_t entry) {
    return static_cast<uint16_t>(entry | entry >> (16 - kBits));
  }

  static HWY_INLINE Words LookUp(Words pair) {
    const hn::Repartition<uint16_t, DF> d;
    const auto indices = hn::BitCast(d, pair);
    return hn::BitCast(DWords(),
                       PermuteTree<std::size(Book::kGrid)>(d, kGridAs<Book, FoldedLevels>.data(),
                                                           indices, hn::ShiftRight<8>(indices)));
  }
};

template <class Book, class Use>
HWY_INLINE void PermuteFour(Words low, Words high, const Use& use) {
  using Folded = FoldedLevels<Book>;
  const Words even = Folded::LookUp(IndexPair<Book>(low, high, 0));
  const Words odd = Folded::LookUp(IndexPair<Book>(low, high, 1));
  use([&](size_t byte, size_t quad) SLUICE_LAMBDA {
    constexpr uint32_t kMask = (Folded::kBits == 2 ? 6 : 14) * 0x0101;
    const Words entries = byte % 2 == 0 ? even : odd;
    const size_t from = byte / 2 * 16 + 4 * quad;
    return hn::Or(Moved(entries, from, 1, kMask),
                  Moved(entries, from + Folded::kBits, 17, kMask << 16));
  });
}

#else

// Leaves room for the signs.
struct DoubledLevels {
  static constexpr uint32_t Of(uint32_t entry) { return 2 * entry; }
};

// A gather is microcoded on AMD's cores and on many of Intel's, and NEON has none. So each lane's
// entry is a scalar load. Their indices are all stored first, so that no load waits for its index.
template <class F>
class GridLookup {
 public:
  template <class Block>
  HWY_INLINE explicit GridLookup(const Block& block) {
    const hn::Repartition<uint16_t, DF> d;
    HWY_UNROLL(2)
    for (size_t n = 0; n < kFours; ++n) {
      const Words low = F::LowIndices(block, n), high = F::HighIndices(block, n);
      hn::Store(hn::BitCast(d, IndexPair<Book>(low, high, 0)), d, indices_[n][0]);
      hn::Store(hn::BitCast(d, IndexPair<Book>(low, high, 1)), d, indices_[n][1]);
    }
  }

  template <class Block, class Use>
  HWY_INLINE void Four(const Block& /*block*/, size_t n, const Use& use) const {
    use([&](size_t byte, size_t quad) SLUICE_LAMBDA {
      const Words entries = Entries(DWords(), indices_[n][byte % 2] + byte / 2);
      return quad == 0 ? entries : hn::ShiftRight<4>(entries);
    });
  }

 private:
  using Book = typename F::Codebook;
  static constexpr size_t kFours = kBlockK / Book::kWeightsPerEntry / 4;

  // Lane i has the entry at indices[2 i].
  template <class D>
  static HWY_INLINE hn::Vec<D> Entries(D d, const uint16_t* indices) {
    const uint32_t* table = kGridAs<Book, DoubledLevels>.data();
#if HWY_HAVE_SCALABLE || HWY_TARGET_IS_SVE
    const auto pairs = hn::BitCast(d, hn::LoadU(hn::Repartition<uint16_t, D>(), indices));
    return hn::GatherIndex(d, table, hn::BitCast(DBits(), hn::And(pairs, Splat(0xFFFF))));
#else
    if constexpr (hn::MaxLanes(D()) == 4) {
      return hn::Dup128VecFromValues(d, table[indices[0]], table[indices[2]], table[indices[4]],
                                     table[indices[6]]);
    } else {
      const auto at = [&](size_t lane) SLUICE_LAMBDA { return table[indices[2 * lane]]; };
      const auto four = [&](size_t lane) SLUICE_LAMBDA {
        const hn::Repartition<uint64_t, DF> wide;
        const Words first = hn::OddEven(Splat(at(lane + 1)), Splat(at(lane)));
        const Words second = hn::OddEven(Splat(at(lane + 3)), Splat(at(lane + 2)));
        return hn::BitCast(d, hn::OddEven(hn::BitCast(wide, second), hn::BitCast(wide, first)));
      };
      return hn::ConcatUpperLower(d, four(4), four(0));
    }
#endif
  }

  // The last row is for SVE to read past the end of the others.
  HWY_ALIGN uint16_t indices_[kFours + 1][2][2 * hn::MaxLanes(DF())];
};

#endif

template <class Grid>
HWY_INLINE Words SignedCodes(Words levels, Words signs, size_t first_sign) {
  const Words nibbles =
      hn::Or(levels, Grid::kWeightsPerSign > 1 ? SharedSigns<Grid>(signs, first_sign)
                                               : Spread(signs, first_sign, 0));
  // pshufb ignores a byte's upper nibble if its top bit is clear, as it is in every entry.
  if (HWY_ARCH_X86 && HWY_TARGET <= HWY_SSSE3) {
    return hn::TableLookupBytes(Entries<SignedLevels<Grid>>(), nibbles);
  }
  return LookUpLowNibbles<SignedLevels<Grid>>(nibbles);
}

#endif

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_GRIDS_INL_H_
