// The formats of backend/blocks/, read from the chunks of chunks-inl.h.

#if defined(SLUICE_CPU_SIMD_BLOCKS_FORMATS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BLOCKS_FORMATS_INL_H_
#undef SLUICE_CPU_SIMD_BLOCKS_FORMATS_INL_H_
#else
#define SLUICE_CPU_SIMD_BLOCKS_FORMATS_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <type_traits>
#include <utility>

#include "backend/blocks/codebooks.h"
#include "backend/blocks/fields.h"
#include "backend/dtype.h"
#include "cpu/contracts/matmul.h"
#include "cpu/simd/blocks/chunks-inl.h"
#include "cpu/simd/blocks/grids-inl.h"
#include "cpu/simd/blocks/operations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

namespace formats {
using Floats = VF;
using hn::Add, hn::Mul, hn::Neg, hn::Or, hn::Xor;
template <class Grid, class... Arguments>
Words GridCodes(Arguments...);  // never called: Group looks entries up four at a time
#define SLUICE_DECODER HWY_INLINE
#include "backend/blocks/all.h"
#undef SLUICE_DECODER
}  // namespace formats

using formats::kHasSubBlocks;

template <class F>
constexpr size_t LeadBytes() {
  if constexpr (kHasSubBlocks<F> && F::Fields::kBytes % 4 == 2) {
    if (kOffsetOf<F, typename F::D> == 0) return 2;
  }
  return 0;
}

template <class F>
constexpr ChunkShape ShapeOf() {
  static_assert(F::Fields::kBytes == BlockOf(F::kDtype).bytes);
  constexpr size_t kBytes = BytesOf(F::kDtype, kBlockK);
  return {kBytes, LeadBytes<F>(), TransposeWholeChunk<kBytes, LeadBytes<F>()>};
}

// The block of format F that starts at that byte of a chunk's rows.
template <class F>
struct TransposedBlock {
  using Format = F;

  template <class T>
  HWY_INLINE Words Unsigned(size_t offset, T /*element*/) const {
    const Words low = FromByte(offset, sizeof(T));
    return sizeof(T) == 4 ? low : hn::And(low, Splat(T(~0u)));
  }

  HWY_INLINE VF Half(size_t offset) const { return FromHalf(FromByte(offset, 2)); }

  // That many bytes from `offset` on, under any others.
  HWY_INLINE Words FromByte(size_t offset, size_t bytes) const {
    constexpr size_t kLead = LeadBytes<F>();
    const size_t at = start + offset + (offset < kLead ? 0 : kLead);
    const int shift = static_cast<int>(at % 4 * 8);
    const Words first = Line(at / 4);
    if (shift == 0) return first;
    if (at % 4 + bytes <= 4) return hn::ShiftRightSame(first, shift);
    return Funnel(first, Line(at / 4 + 1), shift);
  }

  HWY_INLINE Words Line(size_t index) const {
    return hn::BitCast(DWords(), hn::Load(DF(), chunk + index * hn::Lanes(DF())));
  }

  const float* chunk;
  size_t start;
};

template <class F, class = void>
inline constexpr bool kHasGrid = false;
template <class F>
inline constexpr bool kHasGrid<F, std::void_t<typename F::Grid>> = true;

template <class F, class = void>
inline constexpr bool kHasScalesInBytes = false;
template <class F>
inline constexpr bool kHasScalesInBytes<F, std::void_t<decltype(F::kSignedScales)>> = true;

// Calls visit(group) for each of a chunk's first `groups`. Unrolling makes every shift and offset a
// constant. That is not worth its time to compile for a grid, whose lookups take far longer than
// those, nor for CPUs without AVX2.
template <class F, class Visit, size_t... kGroup>
HWY_INLINE void ForEachGroup(size_t groups, const Visit& visit,
                             std::index_sequence<kGroup...> /*all*/) {
  if (kHasSubBlocks<F>) groups = kChunkGroups;
  if constexpr (kHasGrid<F> || (HWY_ARCH_X86 && HWY_TARGET > HWY_AVX2) || HWY_IS_DEBUG_BUILD) {
    HWY_UNROLL(1)
    for (size_t group = 0; group < groups; ++group) visit(group);
  } else {
    static_cast<void>(((kGroup < groups && (visit(kGroup), true)) && ...));
  }
}

using AllGroups = std::make_index_sequence<kChunkGroups>;

// What the groups of a chunk share.
template <class F>
struct Chunk {
  struct NoLookup {
    explicit NoLookup(const TransposedBlock<F>& /*block*/) {}
  };

  HWY_INLINE explicit Chunk(const float* transposed)
      : words(transposed), grid(TransposedBlock<F>{transposed, 0}) {}

  // The scale that all its sub-blocks share, or 1 if it has none.
  HWY_INLINE VF BlockScale() const {
    if constexpr (kHasSubBlocks<F>) {
      return formats::BlockScale(F(), TransposedBlock<F>{words, 0});
    } else {
      return hn::Set(DF(), 1.0f);
    }
  }

  const float* words;
  hwy::If<kHasGrid<F>, GridLookup<F>, NoLookup> grid;
};

// One group of a chunk. `part` counts the group's runs.
template <class F>
class Group {
 public:
  static constexpr size_t kRuns = kInt8BlockValues / F::kRun;

  HWY_INLINE Group(const Chunk<F>& chunk, size_t group)
      : chunk_(chunk),
        block_{chunk.words, kHasSubBlocks<F> ? 0 : group / kBlockGroups * F::Fields::kBytes},
        group_(kHasSubBlocks<F> ? group : group % kBlockGroups) {}

  // Calls use with its eight quads.
  template <class Use>
  HWY_INLINE void Decode(const Use& use) const {
    Decode(use, std::make_index_sequence<kGroupQuads / 2>());
  }

  // What multiplies the run's codes. With sub-blocks, BlockScale does too.
  HWY_INLINE VF Scale(size_t part) const {
    if constexpr (kHasSubBlocks<F>) {
      return F::SubScale(block_, group_ * kRuns + part);
    } else {
      return F::Scale(block_, group_ * kRuns + part);
    }
  }

  // The same as Dots::RunScale(Scale(part)), in fewer operations where it can.
  template <class Dots>
  HWY_INLINE VF ScaleFor(size_t part) const {
    if constexpr (Dots::kScalesAsIntegers && kHasScalesInBytes<F>) {
      const size_t run = group_ * kRuns + part;
      return hn::BitCast(DF(),
                         ByteInHalves<F::kSignedScales>(F::SubScales(block_, run / 4), run % 4));
    } else {
      return Dots::RunScale(Scale(part));
    }
  }

  HWY_INLINE VF Min(size_t part) const {
    if constexpr (F::kHasMin) {
      return F::Min(block_, group_ * kRuns + part);
    } else {
      return hn::Zero(DF());
    }
  }

 private:
  static constexpr size_t kBlockGroups = BlockOf(F::kDtype).values / kInt8BlockValues;

  // Quads kQuad are the first four, and kQuad + 4 the others.
  template <class Use, size_t... kQuad>
  HWY_INLINE void Decode(const Use& use, std::index_sequence<kQuad...> /*four*/) const {
    if constexpr (!kHasGrid<F>) {
      constexpr size_t kRunQuads = F::kRun / 4;
      use(F::Quad(block_, group_ * kRuns, kQuad)...,
          F::Quad(block_, group_ * kRuns + kRuns - 1, (kQuad + 4) % kRunQuads)...);
    } else {
      const Words signs = F::Signs(block_, group_);
      if constexpr (F::kQuadsPerEntry == 2) {
        chunk_.grid.Four(block_, group_, [&](const auto& levels) SLUICE_LAMBDA {
          const auto codes = [&](size_t quad) SLUICE_LAMBDA {
            const size_t byte = F::ByteOf(quad / 2);
            return SignedCodes<F>(levels(byte, quad % 2), signs, 8 * byte + quad % 2 * 4);
          };
          use(codes(kQuad)..., codes(kQuad + 4)...);
        });
      } else {
        chunk_.grid.Four(block_, 2 * group_, [&](const auto& first) SLUICE_LAMBDA {
          chunk_.grid.Four(block_, 2 * group_ + 1, [&](const auto& second) SLUICE_LAMBDA {
            use(SignedCodes<F>(first(kQuad, 0), signs, 4 * kQuad)...,
                SignedCodes<F>(second(kQuad, 0), signs, 4 * kQuad + 16)...);
          });
        });
      }
    }
  }

  const Chunk<F>& chunk_;
  TransposedBlock<F> block_;
  size_t group_;  // within the block
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_FORMATS_INL_H_
