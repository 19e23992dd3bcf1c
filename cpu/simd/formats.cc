// The table of weight formats.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/formats.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include <hwy/highway.h>

#include "cpu/kernels.h"
#include "cpu/simd/borrowed_floats-inl.h"
#include "cpu/simd/packed_floats-inl.h"
#include "cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

template <class Type>
constexpr Format kFloatFormat = {PackedFloats<Type>::Pack, PackedFloats<Type>::Unpack,
                                 PackedFloats<Type>::Multiply, BorrowedFloats<Type>::Multiply};

extern constexpr Format kFormats[kFloatTypes] = {kFloatFormat<F32>, kFloatFormat<F16>,
                                                 kFloatFormat<BF16>};

Geometry GetGeometry() { return {PairLanes(), kTileRows}; }

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
