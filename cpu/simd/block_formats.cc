// The table of block formats.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/block_formats.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include <hwy/highway.h>

#include "backend/dtype.h"
#include "cpu/kernels.h"
#include "cpu/simd/blocks/fast-inl.h"
#include "cpu/simd/blocks/full-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {
namespace {

// These have no guards, as each target compiles its own.
#include "cpu/simd/blocks/q4_0.h"
#include "cpu/simd/blocks/q4_k.h"
#include "cpu/simd/blocks/q5_0.h"
#include "cpu/simd/blocks/q5_k.h"
#include "cpu/simd/blocks/q6_k.h"
#include "cpu/simd/blocks/q8_0.h"

template <class F>
Format FormatFor(sluice_precision precision) {
  using Panel = BlockPanel<F>;
  if (precision == SLUICE_PRECISION_FULL) {
    return {Panel::Pack, Panel::Unpack, FullBlocks<F>::Multiply, kTileRows, {}};
  }
  return {Panel::Pack,
          Panel::Unpack,
          FastBlocks<F>::Multiply,
          kInt8TileRows,
          {Dot<F>::Encode, kInt8RowBytes}};
}

}  // namespace

Format BlockFormat(const Matrix& matrix, const sluice_weights_options& options) {
#define SLUICE_MATCH(name, values, bytes) \
  if (matrix.dtype == SLUICE_##name) return FormatFor<name>(options.precision);
  SLUICE_BLOCK_FORMATS(SLUICE_MATCH)
#undef SLUICE_MATCH
  return {};
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
