// The panel layout of every block format.
//
// Packing transposes a block's fields, one element at a time, so a panel is no larger than its rows
// were. For Q4_0, whose fields are an f16 and four words:
//
//   | f16 of each output | word 0 of each output | ... | word 3 of each output | the next block
//
// One vector load then gives the same word of several outputs, and each lane decodes its own
// output's block. It gets the codes of four consecutive inputs at a time, a byte each. That is a
// "quad": one lane's operand of an int8 dot product.

#if defined(SLUICE_CPU_SIMD_BLOCKS_PANEL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BLOCKS_PANEL_INL_H_
#undef SLUICE_CPU_SIMD_BLOCKS_PANEL_INL_H_
#else
#define SLUICE_CPU_SIMD_BLOCKS_PANEL_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>

#include "backend/blocks/fields.h"
#include "backend/dtype.h"
#include "cpu/contracts/matmul.h"
#include "cpu/simd/blocks/prefetcher-inl.h"
#include "cpu/simd/floats-inl.h"
#include "cpu/simd/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// All that packing needs to know of a format.
struct BlockLayout {
  template <class F>
  static constexpr BlockLayout Of() {
    return {F::kDtype, BlockOf(F::kDtype), F::Fields::kShapes, F::Fields::kCount};
  }

  // Of one output's K block.
  size_t ChunkRowBytes() const {
    return size.values == kBlockK ? size.bytes : kBlockK / kInt8BlockValues * size.bytes;
  }

  sluice_dtype dtype;
  BlockSize size;
  const FieldShape* fields;
  size_t field_count;
};

// Loads words, at any alignment, as the bits of floats.
struct AnyWords {
  template <class D>
  static HWY_INLINE hn::Vec<D> Load(D d, const std::byte* from) {
    const hn::Repartition<uint8_t, D> bytes;
    return hn::BitCast(d, hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(from)));
  }
};

// Packs kTransposedRows rows into a panel, from `lane` on.
class LanePacker {
 public:
  // Rows past the last are copies of it.
  HWY_INLINE LanePacker(const Matrix& rows, size_t lane, size_t row_bytes, size_t block_bytes,
                        std::byte* panel)
      : lane_(lane), row_bytes_(row_bytes), block_bytes_(block_bytes), panel_(panel) {
    for (size_t i = 0; i < kTransposedRows; ++i)
      row_[i] = rows.Row(HWY_MIN(lane + i, rows.rows - 1));
  }

  // Bytes [begin, end) of every block, which are at least four words.
  HWY_INLINE void PackWords(size_t begin, size_t end, Prefetcher& ahead) const {
    HWY_UNROLL(1)
    for (size_t block = 0; block < row_bytes_; block += block_bytes_) {
      HWY_UNROLL(1)
      for (size_t next = begin; next < end; next += kTransposedBytes) {
        ahead.Lines(kTransposedRows * kTransposedBytes / 2 / kCacheLine + (kTransposedRows < 8));
        const size_t at = block + HWY_MIN(next, end - kTransposedBytes);  // the last may overlap
        Transpose<AnyWords>(row_, at, reinterpret_cast<float*>(panel_ + at * PanelWidth()) + lane_);
      }
    }
  }

  // The element of type T at that byte of every block.
  template <class T>
  HWY_INLINE void PackElement(size_t at) const {
    HWY_UNROLL(1)
    for (; at < row_bytes_; at += block_bytes_) {
      for (size_t i = 0; i < kTransposedRows; ++i) {
        std::memcpy(panel_ + at * PanelWidth() + (lane_ + i) * sizeof(T), row_[i] + at, sizeof(T));
      }
    }
  }

 private:
  static constexpr size_t kTransposedBytes = 4 * sizeof(uint32_t);

  const std::byte* row_[kTransposedRows];
  size_t lane_;
  size_t row_bytes_;
  size_t block_bytes_;
  std::byte* panel_;
};

// Meanwhile it prefetches about half as many bytes as it packs.
HWY_MAYBE_UNUSED static HWY_NOINLINE void PackPanel(const BlockLayout& layout, const Matrix& rows,
                                                    size_t row_bytes, std::byte* panel,
                                                    Prefetcher& prefetcher) {
  Prefetcher ahead = prefetcher;
  for (size_t lane = 0; lane < PanelWidth(); lane += kTransposedRows) {
    const LanePacker packer(rows, lane, row_bytes, layout.size.bytes, panel);
    for (size_t field = 0, at = 0; field < layout.field_count;) {
      const size_t begin = at;
      const size_t element = layout.fields[field].element_bytes;
      for (; field < layout.field_count && layout.fields[field].element_bytes == element; ++field) {
        at += layout.fields[field].bytes;
      }
      if (element == sizeof(uint32_t)) {
        packer.PackWords(begin, at, ahead);
        continue;
      }
      for (size_t i = begin; i < at; i += element) {
        element == 1 ? packer.PackElement<uint8_t>(i) : packer.PackElement<uint16_t>(i);
      }
    }
  }
  prefetcher = ahead;
}

// The inverse of PackPanel.
HWY_MAYBE_UNUSED static HWY_NOINLINE void RestoreRows(const BlockLayout& layout,
                                                      const std::byte* panel, const Matrix& rows) {
  const size_t row_bytes = rows.RowBytes();
  for (size_t at = 0, field = 0; at < row_bytes; field = (field + 1) % layout.field_count) {
    const auto [element, bytes] = layout.fields[field];
    for (const size_t end = at + bytes; at < end; at += element) {
      for (size_t lane = 0; lane < rows.rows; ++lane) {
        const std::byte* from = panel + at * PanelWidth() + lane * element;
        std::byte* to = rows.Row(lane) + at;
        element == 4 ? std::memcpy(to, from, 4) : std::memcpy(to, from, element);
      }
    }
  }
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_PANEL_INL_H_
