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

template <class F>
WeightFormat FormatFor(sluice_precision precision) {
  using Panel = BlockPanel<F>;
  if (precision == SLUICE_PRECISION_FULL) {
    return {Panel::Pack, Panel::Unpack, FullBlocks<F>::Multiply, kTileRows, {}};
  }
  return {Panel::Pack,
          Panel::Unpack,
          FastBlocks<F>::Multiply,
          kInt8TileRows,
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
