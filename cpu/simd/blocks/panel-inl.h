// The panel layout of every block format.
//
// A GGUF block is one or two f16 scales ("halves") and some 32-bit words. Packing only transposes
// them: a packed block is [word][output] and then [half][output], and no larger than in the file.
// One vector load then gives the same word of several outputs, and each lane decodes its own
// output's block. With shifts and masks, it gets the codes of four consecutive inputs, a byte each.
// That is a "quad": one lane's operand of an int8 dot product.
//
// F is one of the formats of backend/blocks/, as ForTarget in block_formats.cc adapts it. A "run"
// is the F::kRun consecutive weights, 16 or 32, that share a scale.

#if defined(SLUICE_CPU_SIMD_BLOCKS_PANEL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BLOCKS_PANEL_INL_H_
#undef SLUICE_CPU_SIMD_BLOCKS_PANEL_INL_H_
#else
#define SLUICE_CPU_SIMD_BLOCKS_PANEL_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>

#include "backend/dtype.h"
#include "cpu/contracts/matmul.h"
#include "cpu/simd/floats-inl.h"
#include "cpu/simd/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

using DWords = hn::RebindToUnsigned<DF>;
using Words = hn::Vec<DWords>;

// Moved, Flipped, Spread and SignedByte are the operations that backend/blocks/all.h asks for.
//
// Each lane, shifted so that bit `from` lands on bit `to`, and masked.
HWY_INLINE Words Moved(Words words, size_t from, size_t to, uint32_t mask) {
  const Words shifted = from >= to ? hn::ShiftRightSame(words, static_cast<int>(from - to))
                                   : hn::ShiftLeftSame(words, static_cast<int>(to - from));
  return hn::And(shifted, hn::Set(DWords(), mask));
}

HWY_INLINE Words Flipped(Words words, uint32_t mask) {
  return hn::Xor(words, hn::Set(DWords(), mask));
}

// Moves bit `from` + i of each lane to bit `to` of its byte i, for i < 4, and clears the rest.
// Every byte gets a copy of the byte that has those four bits, and tests its own bit.
HWY_INLINE Words Spread(Words words, size_t from, size_t to) {
  const hn::Repartition<uint8_t, DWords> d;
  const uint32_t byte = 0x01010101u * static_cast<uint32_t>(from / 8);
  const auto source = hn::Dup128VecFromValues(DWords(), byte, byte + 0x04040404, byte + 0x08080808,
                                              byte + 0x0C0C0C0C);
  const auto copies = hn::TableLookupBytes(hn::BitCast(d, words), hn::BitCast(d, source));
  const auto own = hn::BitCast(d, hn::Set(DWords(), 0x08040201u << from % 8));
  const auto one = hn::Set(d, static_cast<uint8_t>(1 << to));
  return hn::BitCast(DWords(), hn::IfThenElseZero(hn::TestBit(copies, own), one));
}

// Byte `index` of each lane, as a signed number.
HWY_INLINE VF SignedByte(Words words, size_t index) {
  const auto top = hn::ShiftLeftSame(words, static_cast<int>(24 - 8 * index));
  return hn::ConvertTo(DF(), hn::ShiftRight<24>(hn::BitCast(hn::RebindToSigned<DF>(), top)));
}

// The fields of one packed block, for the outputs in one of the panel's two vectors.
struct BlockView {
  HWY_INLINE Words Word(size_t index) const {
    return hn::LoadU(DWords(), words + index * PanelWidth());
  }
  HWY_INLINE VF Half(size_t index) const { return F16::Load(DF(), halves + index * PanelWidth()); }

  const uint32_t* words;
  const uint16_t* halves;
};

// Loads words, at any alignment, as the bits of floats.
struct AnyWords {
  template <class D>
  static HWY_INLINE hn::Vec<D> Load(D d, const std::byte* from) {
    const hn::Repartition<uint8_t, D> bytes;
    return hn::BitCast(d, hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(from)));
  }
};

// Prefetches one K block of a panel while another is being multiplied. Asking for all its lines at
// once would fill the core's miss queue and stall it. So kernels call Step now and then, which asks
// for the next `count` pieces. A piece is as large as one output's K block.
template <class F>
struct Prefetcher {
  static constexpr size_t kPieceBytes = BytesOf(F::kDtype, kBlockK);

  HWY_INLINE void Step(size_t count = 1) {
    if (pieces < count) return;
    for (size_t piece = 0; piece < count; ++piece, address += stride) {
      for (size_t line = 0; line < kPieceBytes; line += kCacheLine) Prefetch(address + line);
    }
    pieces -= count;
  }

  uintptr_t address;  // of the next piece
  size_t stride;      // bytes from one piece to the next
  size_t pieces;      // still to prefetch
};

template <class F>
class BlockPanel {
 public:
  static constexpr size_t kValues = BlockOf(F::kDtype).values;
  static constexpr size_t kBytes = BlockOf(F::kDtype).bytes;

  static HWY_INLINE BlockView View(const std::byte* panel, size_t block, size_t vector) {
    const size_t lane = vector * hn::Lanes(DF());
    return {reinterpret_cast<const uint32_t*>(panel + WordOffset(block, 0, lane)),
            reinterpret_cast<const uint16_t*>(panel + HalfOffset(block, 0, lane))};
  }

  static void Pack(const Matrix& rows, std::byte* panel) {
    Prefetcher<F> none{};
    PackAndPrefetch(rows, panel, none);
  }

  // Packs, and meanwhile prefetches about half as many bytes as it packs. A partial panel is padded
  // with copies of the last row.
  static HWY_NOINLINE void PackAndPrefetch(const Matrix& rows, std::byte* HWY_RESTRICT panel,
                                           Prefetcher<F>& prefetcher) {
    Prefetcher<F> ahead = prefetcher;
    const size_t blocks = rows.cols / kValues;
    for (size_t lane = 0; lane < PanelWidth(); lane += kTransposedRows) {
      const std::byte* row[kTransposedRows];
      for (size_t i = 0; i < kTransposedRows; ++i)
        row[i] = rows.Row(HWY_MIN(lane + i, rows.rows - 1));
      HWY_UNROLL(1)
      for (size_t block = 0; block < blocks; ++block) {
        HWY_UNROLL(16)
        for (size_t next = 0; next < kWords; next += 4) {
          if (next % kWordsPerPrefetch == 0 && block % kBlocksPerPrefetch == 0) ahead.Step();
          // Transpose takes four words. The last four may overlap those before.
          const size_t word = HWY_MIN(next, kWords - 4);
          Transpose<AnyWords>(row, block * kBytes + F::kWordsAt + 4 * word,
                              reinterpret_cast<float*>(panel + WordOffset(block, word, lane)));
        }
        for (size_t half = 0; half < F::kHalves; ++half) {
          for (size_t i = 0; i < kTransposedRows; ++i) {
            std::memcpy(panel + HalfOffset(block, half, lane + i),
                        row[i] + block * kBytes + F::kHalvesAt + 2 * half, 2);
          }
        }
      }
    }
    prefetcher = ahead;
  }

  static void Unpack(const std::byte* panel, const Matrix& rows) {
    for (size_t block = 0; block < rows.cols / kValues; ++block) {
      for (size_t lane = 0; lane < rows.rows; ++lane) {
        std::byte* to = rows.Row(lane) + block * kBytes;
        HWY_UNROLL(1)
        for (size_t word = 0; word < kWords; ++word) {
          std::memcpy(to + F::kWordsAt + 4 * word, panel + WordOffset(block, word, lane), 4);
        }
        for (size_t half = 0; half < F::kHalves; ++half) {
          std::memcpy(to + F::kHalvesAt + 2 * half, panel + HalfOffset(block, half, lane), 2);
        }
      }
    }
  }

 private:
  static constexpr size_t kWords = (kBytes - 2 * F::kHalves) / 4;

  // These pace PackAndPrefetch: a piece for every 12 words, in every second block. A K block is
  // eight small blocks of under 12 words, or one large block of 35 to 52. Either way, that makes
  // three to five pieces for each kTransposedRows rows: on AVX2, half of what is packed. The
  // multiplication that follows prefetches the rest.
  static constexpr size_t kWordsPerPrefetch = 12;
  static constexpr size_t kBlocksPerPrefetch = 2;

  static HWY_INLINE size_t WordOffset(size_t block, size_t word, size_t lane) {
    return (block * kBytes + 4 * word) * PanelWidth() + 4 * lane;
  }
  static HWY_INLINE size_t HalfOffset(size_t block, size_t half, size_t lane) {
    return (block * kBytes + 4 * kWords + 2 * half) * PanelWidth() + 2 * lane;
  }
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_PANEL_INL_H_
