// Chooses the matmul kernels for GGUF's block formats.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/block_formats.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include <hwy/highway.h>

#include "backend/dtype.h"
#include "cpu/contracts/matmul.h"
#include "cpu/simd/blocks/fast-inl.h"
#include "cpu/simd/blocks/formats-inl.h"
#include "cpu/simd/blocks/full-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {
namespace {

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

template <class F>
WeightFormat FormatFor(sluice_precision precision) {
  using Panel = BlockPanel<F>;
  if (precision == SLUICE_PRECISION_FULL) {
    return {Panel::Pack,
            Panel::Unpack,
            FullBlocks<F>::Multiply,
            PanelWidth(),
            PanelWidth() * Panel::kBytes,
            {PanelWidth(), kTileRows},
            {}};
  }
  return {Panel::Pack,
          Panel::Unpack,
          FastBlocks<F>::Multiply,
          PanelWidth(),
          PanelWidth() * Panel::kBytes,
          {PanelWidth(), kInt8TileRows},
          {Dot<F>::Encode, EncodedFloats::kInt8Scales, kInt8RowBytes}};
}

}  // namespace

WeightFormat BlockFormat(const Matrix& matrix, const sluice_weights_options& options) {
#define SLUICE_MATCH(name, values, bytes) \
  if (matrix.dtype == SLUICE_##name) return FormatFor<ForTarget<formats::name>>(options.precision);
  SLUICE_BLOCK_FORMATS(SLUICE_MATCH)
#undef SLUICE_MATCH
  return {};
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
