// The formats of backend/blocks/, on vectors in which each lane has a block of its own.

#if defined(SLUICE_CPU_SIMD_BLOCKS_FORMATS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BLOCKS_FORMATS_INL_H_
#undef SLUICE_CPU_SIMD_BLOCKS_FORMATS_INL_H_
#else
#define SLUICE_CPU_SIMD_BLOCKS_FORMATS_INL_H_
#endif

#include <hwy/highway.h>

#include "backend/dtype.h"
#include "cpu/simd/blocks/panel-inl.h"
#include "cpu/simd/dot_instructions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

namespace formats {
using Floats = VF;
using hn::Mul, hn::Or;
#define SLUICE_DECODER HWY_INLINE
#include "backend/blocks/all.h"
#undef SLUICE_DECODER
}  // namespace formats

// Adapts a format of backend/blocks/ to this target's int8 dot product. Quad gives the bytes that
// the instruction takes, and a weight is scale * (byte - kByteZeroPoint) - AdjustedMin.
template <class F>
struct ForTarget : F {
  // Only VNNI multiplies unsigned 8-bit codes without saturating. Elsewhere they become signed.
  static constexpr bool kSigned = F::kBits == 8 && kDotKind != DotKind::kVnni;
  // maddubs sums a run in 16 bits, which codes from 0 to 31 could overflow. So such a format gets a
  // zero point in the middle of its range, and PackedRuns::AdjustedMin makes up for it.
  static constexpr bool kShiftedIntoMin =
      F::kHasMin && F::kBits > 4 && kDotKind == DotKind::kMaddubs;
  static constexpr int kByteZeroPoint = kSigned           ? 0
                                        : kShiftedIntoMin ? 1 << (F::kBits - 1)
                                                          : F::kZeroPoint;

  static HWY_INLINE Words Quad(BlockView block, size_t run, size_t quad) {
    const Words codes = F::Quad(block, run, quad);
    return kSigned ? Flipped(codes, 0x80808080) : codes;
  }
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_FORMATS_INL_H_
