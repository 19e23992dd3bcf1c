// Chooses the matmul kernels for f32, f16 and bf16 weights.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/float_formats.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include <hwy/highway.h>

#include "cpu/contracts/matmul.h"
#include "cpu/simd/bf16_pairs-inl.h"
#include "cpu/simd/borrowed_floats-inl.h"
#include "cpu/simd/dot_instructions-inl.h"
#include "cpu/simd/packed_floats-inl.h"
#include "cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

namespace {

template <class Type>
WeightFormat FormatFor(sluice_storage storage) {
  using Packed = PackedFloats<Type>;
  return {Packed::Pack,
          Packed::Unpack,
          storage == SLUICE_PACK ? Packed::Multiply : BorrowedFloats<Type>::Multiply,
          PanelWidth(),
          PanelWidth() * sizeof(typename Type::T),
          {PanelWidth(), kTileRows},
          {}};
}

}  // namespace

WeightFormat FloatFormat(const Matrix& matrix, const sluice_weights_options& options) {
  if (matrix.dtype == SLUICE_F32) return FormatFor<F32>(options.storage);
  if (matrix.dtype == SLUICE_F16) return FormatFor<F16>(options.storage);
  if constexpr (kHasBf16Dot) {
    if (options.precision == SLUICE_PRECISION_FAST && options.storage == SLUICE_PACK &&
        matrix.cols % 2 == 0) {
      return {Bf16Pairs::Pack,
              Bf16Pairs::Unpack,
              Bf16Pairs::Multiply,
              PanelWidth(),
              PanelWidth() * sizeof(BF16::T),
              {PanelWidth(), kTileRows},
              {Bf16Pairs::Encode, EncodedFloats::kNone}};
    }
  }
  return FormatFor<BF16>(options.storage);
}

size_t GetLanes() { return hn::Lanes(DF()); }

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
