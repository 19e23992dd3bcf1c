// The table of matmul kernels for each of f32, f16, bf16 and F8_E4M3.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/float_formats.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include <hwy/highway.h>

#include <array>
#include <tuple>

#include "cpu/contracts/matmul.h"
#include "cpu/simd/dot_instructions-inl.h"
#include "cpu/simd/floats/bf16_pairs-inl.h"
#include "cpu/simd/floats/columns-inl.h"
#include "cpu/simd/floats/panels-inl.h"
#include "cpu/simd/floats/rows-inl.h"
#include "cpu/simd/shared_kernels.h"
#include "cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

namespace {

template <class Type>
struct FloatTable {
  using Panels = FloatPanels<Type>;
  using Rows = FloatRows<Type>;
  using Columns = FloatColumns<Type>;

  template <void (*kMultiply)(const MatmulArgs&)>
  static constexpr MatmulKernel Of(Layout layout = Layout::kRows) {
    if constexpr (hwy::IsSame<Type, Bf16Pairs>()) {
      return MatmulKernel(Bf16Pairs::OnPairs<kMultiply>, layout)
          .Tile(2, kTileRows)
          .InputsInMultiplesOf(2)
          .RoundsInputsTo({Bf16Pairs::Encode, EncodedFloats::kNone});
    } else {
      return MatmulKernel(kMultiply, layout).Tile(2, kTileRows);
    }
  }

  static constexpr std::tuple kKernels{
      Of<Panels::Multiply>().PackedAs(Layout::kPanels, {Panels::Pack, Panels::Unpack}),
      Of<Rows::MultiplyFew>(Layout::kRows).UpToRows(HWY_MIN(3 * kTileRows, kFewRows)),
      Of<Rows::MultiplyMany>(Layout::kRows),
      Of<Columns::MultiplyFew>(Layout::kColumns).UpToRows(kFewRows).Wide(),
      Of<Columns::MultiplyMany>(Layout::kColumns)};
};

// It is never transposed, and packing only copies it.
template <>
struct FloatTable<F8> {
  static constexpr std::tuple kKernels{
      MatmulKernel(FloatRows<F8>::MultiplyFew).Tile(2, kTileRows).UpToRows(kTileRows),
      MatmulKernel(FloatRows<F8>::MultiplyMany).Tile(2, kTileRows)};
};

// The kernels of each type, one type after the other.
template <class... Type>
struct Ranked {
  static KernelTable Table() {
    static constexpr auto kTable = std::apply([](auto... kernel) { return std::array{kernel...}; },
                                              std::tuple_cat(FloatTable<Type>::kKernels...));
    return {kTable.data(), kTable.size()};
  }
};

}  // namespace

KernelTable FloatKernels(sluice_dtype dtype) {
#if SLUICE_SHARES_KERNELS(HWY_AVX3_DL, HWY_AVX3)
  return N_AVX3::FloatKernels(dtype);
#else
  if (dtype == SLUICE_F32) return Ranked<F32>::Table();
  if (dtype == SLUICE_F16) return Ranked<F16>::Table();
  if (dtype == SLUICE_F8_E4M3) return Ranked<F8>::Table();
  return hwy::If<kHasBf16Dot, Ranked<Bf16Pairs, BF16>, Ranked<BF16> >::Table();
#endif
}

size_t GetLanes() { return hn::Lanes(DF()); }

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
