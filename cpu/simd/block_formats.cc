// Chooses the matmul kernels for GGUF's block formats.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/block_formats.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include <hwy/highway.h>

#include <type_traits>

#include "backend/dtype.h"
#include "cpu/contracts/matmul.h"
#include "cpu/simd/blocks/encode-inl.h"
#include "cpu/simd/blocks/formats-inl.h"
#include "cpu/simd/blocks/full-inl.h"
#include "cpu/simd/blocks/instructions-inl.h"
#include "cpu/simd/blocks/int8_tile-inl.h"
#include "cpu/simd/blocks/one_row-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {
namespace {

template <class F>
void Pack(const Matrix& rows, std::byte* panel) {
  Prefetcher none;
  PackPanel(kSourceOf<F>.layout, rows, rows.RowBytes(), panel, none);
}

template <class F>
void Unpack(const std::byte* panel, const Matrix& rows) {
  RestoreRows(kSourceOf<F>.layout, panel, rows);
}

template <class F>
void MultiplyFull(const MatmulArgs& args) {
  FullBlocks<Decoder<!F::Fields::kHasF16>>::Multiply(kSourceOf<F>, args);
}

template <class F, class Instruction>
struct Fast {
  using Plan = DotPlan<F, Instruction, true>;
  using Tiles = ManyRows<typename Plan::Dots>;

  static void Multiply(const MatmulArgs& args) {
    if (args.rows > 1)
      return Tiles::Multiply(kSourceOf<F>, Plan::kSubtract, Plan::kZeroPoint, args);
    MultiplyOneRow(kSourceOf<F>.layout, DecodingDot<F, Instruction>::AddChunk, args);
  }
};

template <class F, class Instruction>
WeightFormat FormatFor(sluice_precision precision) {
  WeightFormat format{Pack<F>,
                      Unpack<F>,
                      MultiplyFull<F>,
                      PanelWidth(),
                      PanelWidth() * F::Fields::kBytes,
                      {PanelWidth(), kTileRows},
                      {}};
  if (precision == SLUICE_PRECISION_FAST) {
    format.multiply = Fast<F, Instruction>::Multiply;
    format.tile = {StripWidth(), Fast<F, Instruction>::Tiles::kTileRows};
    format.encoding = kInt8Encoding;
  }
  return format;
}

template <class Instruction>
WeightFormat Select(const Matrix& matrix, const sluice_weights_options& options) {
#define SLUICE_MATCH(name, values, bytes) \
  if (matrix.dtype == SLUICE_##name)      \
    return FormatFor<formats::name, Instruction>(options.precision);
  SLUICE_BLOCK_FORMATS(SLUICE_MATCH)
#undef SLUICE_MATCH
  return {};
}

}  // namespace

extern const BlockKernels kBlocks;
const BlockKernels kBlocks{
    Select<TargetDot>, std::is_same_v<ExtensionDot, TargetDot> ? nullptr : Select<ExtensionDot>};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
