// The table of matmul kernels for each of GGUF's block formats.

#if defined(SLUICE_CPU_SIMD_BLOCKS_TABLE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BLOCKS_TABLE_INL_H_
#undef SLUICE_CPU_SIMD_BLOCKS_TABLE_INL_H_
#else
#define SLUICE_CPU_SIMD_BLOCKS_TABLE_INL_H_
#endif

#include <hwy/highway.h>

#include <array>
#include <type_traits>

#include "backend/dtype.h"
#include "cpu/contracts/matmul.h"
#include "cpu/simd/blocks/encode-inl.h"
#include "cpu/simd/blocks/formats-inl.h"
#include "cpu/simd/blocks/full-inl.h"
#include "cpu/simd/blocks/gemv-inl.h"
#include "cpu/simd/blocks/instructions-inl.h"
#include "cpu/simd/blocks/int8_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

template <class F>
void MultiplyFull(const MatmulArgs& args) {
  FullBlocks<Decoder<F::kDtype == SLUICE_MXFP4> >::Multiply(kSourceOf<F>, args);
}

template <class F, class Instruction>
struct Int8Kernels {
  using Plan = DotPlan<F, Instruction, Sharing::kUnpacked>;
  using Tiles = ManyRows<typename Plan::Dots>;

  static void MultiplyTiles(const MatmulArgs& args) {
    Tiles::Multiply(kSourceOf<F>, Plan::kSubtract, Plan::kZeroPoint, args);
  }

  static constexpr MatmulKernel Of(void (*multiply)(const MatmulArgs&)) {
    return MatmulKernel(multiply)
        .Needs(std::is_same_v<Instruction, TargetDot> ? 0 : kDotExtension)
        .RoundsInputsTo(kInt8Encoding<Instruction>);
  }

  // Measured. With maddubs, tiles repay their unpacking sooner, as two vectors of outputs share
  // each load of a token. Q8_0 is the exception: its codes need no decoding to be used where they
  // are.
  static constexpr size_t kGemvRows =
      Instruction::kKind == DotKind::kMaddubs && F::kDtype != SLUICE_Q8_0 ? 4 : kMaxGemvRows;

  static constexpr MatmulKernel kOne =
      Of(Gemv<F, Instruction, true>::Multiply).UpToRows(1).Tile(1, 1);
  static constexpr MatmulKernel kFew =
      Of(Gemv<F, Instruction, false>::Multiply).UpToRows(kGemvRows).Tile(1, kGemvRows);
  static constexpr MatmulKernel kMany = Of(MultiplyTiles).Tile(kStripVectors, Tiles::kTileRows);
};

// Packing saves the transposition, which gains over a tenth only where decoding is cheap. The other
// formats are also those whose chunks are not whole words.
template <class F>
inline constexpr bool kPacks = BytesOf(F::kDtype, kBlockK) % 4 == 0;

template <class F, size_t... kRow>
constexpr auto WithPacked(const std::array<MatmulKernel, sizeof...(kRow)>& rows,
                          std::index_sequence<kRow...> /*all*/) {
  if constexpr (kPacks<F>) {
    using Panels = WordPanels<F::kDtype>;
    return std::array{
        MatmulKernel(rows[kRow]).PackedAs(Layout::kWords, {Panels::Pack, Panels::Unpack})...,
        rows[kRow]...};
  } else {
    return rows;
  }
}

template <class F>
KernelTable TableOf() {
  using Plain = Int8Kernels<F, TargetDot>;
  using Extended = Int8Kernels<F, ExtensionDot>;  // the same, if the target has no extension
  constexpr std::array kInPlace{Extended::kOne,
                                Extended::kFew,
                                Extended::kMany,
                                Plain::kOne,
                                Plain::kFew,
                                Plain::kMany,
                                MatmulKernel(MultiplyFull<F>).Tile(2, kTileRows)};
  static constexpr auto kTable =
      WithPacked<F>(kInPlace, std::make_index_sequence<kInPlace.size()>());
  return {kTable.data(), kTable.size()};
}

// For the formats whose blocks have 256 values, or for the others.
template <bool kOf256>
KernelTable TableOfBlocks(sluice_dtype dtype) {
#define SLUICE_MATCH(name, values, bytes)                        \
  if constexpr (((values) == 256) == kOf256) {                   \
    if (dtype == SLUICE_##name) return TableOf<formats::name>(); \
  }
  SLUICE_BLOCK_FORMATS(SLUICE_MATCH)
#undef SLUICE_MATCH
  return {};
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_TABLE_INL_H_
