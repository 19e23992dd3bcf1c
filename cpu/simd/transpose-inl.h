// Transposes rows of weights, so that each row becomes a lane. Half of the work is done by the
// loads, which put several rows in one vector.

#if defined(SLUICE_CPU_SIMD_TRANSPOSE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_TRANSPOSE_INL_H_
#undef SLUICE_CPU_SIMD_TRANSPOSE_INL_H_
#else
#define SLUICE_CPU_SIMD_TRANSPOSE_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "cpu/contracts/matmul.h"
#include "cpu/simd/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// x86 transposes each 128 bits of a vector at once.
using DTranspose = hwy::If<HWY_ARCH_X86, DF, hn::FixedTag<float, 4>>;
using VTranspose = hn::Vec<DTranspose>;
inline constexpr size_t kTransposedRows = hn::MaxLanes(DTranspose());

// The elements of each row that a step takes. A step of four is always possible too.
inline constexpr size_t kTransposeStep = kTransposedRows == 16 ? 8 : 4;

// Pointers to kCount rows of weights from `output` on. Rows past the call's last repeat it.
template <size_t kCount>
struct WeightRows {
  HWY_INLINE WeightRows(const MatmulArgs& args, size_t output) {
    for (size_t i = 0; i < kCount; ++i) {
      row[i] = args.weights + HWY_MIN(output + i, args.outputs - 1) * args.stride;
    }
  }

  const std::byte* row[kCount];
};

// Acts as such an array of pointers, for rows that are evenly spaced.
struct EvenRows {
  HWY_INLINE const std::byte* operator[](size_t row) const { return first + row * stride; }
  HWY_INLINE EvenRows operator+(size_t rows) const { return {(*this)[rows], stride}; }

  const std::byte* first;
  size_t stride;
};

// For Gather: words at any alignment, as the bits of floats.
struct AnyWords {
  using T = uint32_t;
};

// kBytes from row[0], then as many from row[4], and so on to fill `d`.
template <size_t kBytes, class D, class Rows>
HWY_INLINE hn::Vec<D> GatherPieces(D d, Rows row, size_t at) {
  if constexpr (hn::MaxLanes(D()) == kBytes) {
    return hn::LoadU(d, reinterpret_cast<const uint8_t*>(row[0]) + at);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, GatherPieces<kBytes>(half, row + 4 * hn::MaxLanes(half) / kBytes, at),
                       GatherPieces<kBytes>(half, row, at));
  }
}

// The same for kCount elements, as floats. Type is AnyWords, or one of floats-inl.h's.
template <class Type, size_t kCount, class Rows>
HWY_INLINE VTranspose Gather(Rows row, size_t at) {
  const DTranspose d;
  const hn::Rebind<typename Type::T, DTranspose> elements;
  const auto bytes = GatherPieces<kCount * sizeof(typename Type::T)>(
      hn::Repartition<uint8_t, decltype(elements)>(), row, at);
  if constexpr (sizeof(typename Type::T) == 1) {
    return Type::FromBytes(d, hn::BitCast(elements, bytes));
  } else if constexpr (sizeof(typename Type::T) == 2) {
    return Type::FromHalves(d, hn::BitCast(elements, bytes));
  } else {
    return hn::BitCast(d, bytes);
  }
}

// Transposes the 4 x 4 elements in each 128 bits of four vectors.
HWY_INLINE void TransposeBlocks(VTranspose& v0, VTranspose& v1, VTranspose& v2, VTranspose& v3) {
  // x86 has more ports for integer shuffles.
  const hn::RebindToUnsigned<DTranspose> d;
  const hn::Repartition<uint64_t, DTranspose> wide;
  const auto a = hn::BitCast(d, v0), b = hn::BitCast(d, v1);
  const auto c = hn::BitCast(d, v2), e = hn::BitCast(d, v3);
  const auto ab01 = hn::BitCast(wide, hn::InterleaveLower(d, a, b));
  const auto ab23 = hn::BitCast(wide, hn::InterleaveUpper(d, a, b));
  const auto ce01 = hn::BitCast(wide, hn::InterleaveLower(d, c, e));
  const auto ce23 = hn::BitCast(wide, hn::InterleaveUpper(d, c, e));
  v0 = hn::BitCast(DTranspose(), hn::InterleaveLower(wide, ab01, ce01));
  v1 = hn::BitCast(DTranspose(), hn::InterleaveUpper(wide, ab01, ce01));
  v2 = hn::BitCast(DTranspose(), hn::InterleaveLower(wide, ab23, ce23));
  v3 = hn::BitCast(DTranspose(), hn::InterleaveUpper(wide, ab23, ce23));
}

template <class Type, size_t kCount, class Rows>
HWY_INLINE void GatherTransposed(Rows row, size_t at, VTranspose& v0, VTranspose& v1,
                                 VTranspose& v2, VTranspose& v3) {
  v0 = Gather<Type, kCount>(row, at);
  v1 = Gather<Type, kCount>(row + 1, at);
  v2 = Gather<Type, kCount>(row + 2, at);
  v3 = Gather<Type, kCount>(row + 3, at);
  TransposeBlocks(v0, v1, v2, v3);
}

// The even (0) or odd (1) 128-bit blocks of a, and then those of b, on AVX-512.
template <size_t kOdd, class V>
HWY_INLINE V ConcatBlocks(V a, V b) {
  const hn::DFromV<V> d;
  alignas(kCacheLine) static constexpr int32_t kLanes[] = {
      0, 1, 2, 3, 8,  9,  10, 11, 16, 17, 18, 19, 24, 25, 26, 27,
      4, 5, 6, 7, 12, 13, 14, 15, 20, 21, 22, 23, 28, 29, 30, 31};
  return hn::TwoTablesLookupLanes(d, a, b, hn::SetTableIndices(d, kLanes + 16 * kOdd));
}

// Calls use(i, v) for each i < kCount in turn, where lane r of v is element i from byte `at` of
// row[r]. kCount is 4 or kTransposeStep.
template <class Type, size_t kCount, class Rows, class Use>
HWY_INLINE void Transpose(Rows row, size_t at, const Use& use) {
  VTranspose a0, a1, a2, a3;
  GatherTransposed<Type, kCount>(row, at, a0, a1, a2, a3);
  if constexpr (kCount == 4) {
    use(0, a0), use(1, a1), use(2, a2), use(3, a3);
  } else {
    VTranspose b0, b1, b2, b3;
    GatherTransposed<Type, kCount>(row + 8, at, b0, b1, b2, b3);
    constexpr size_t kEven = kCount - 8, kOdd = kCount - 7;  // dependent, for the other targets
    use(0, ConcatBlocks<kEven>(a0, b0)), use(1, ConcatBlocks<kEven>(a1, b1));
    use(2, ConcatBlocks<kEven>(a2, b2)), use(3, ConcatBlocks<kEven>(a3, b3));
    use(4, ConcatBlocks<kOdd>(a0, b0)), use(5, ConcatBlocks<kOdd>(a1, b1));
    use(6, ConcatBlocks<kOdd>(a2, b2)), use(7, ConcatBlocks<kOdd>(a3, b3));
  }
}

// For Transpose: stores element i of the rows at to[i * pitch].
struct StoreLines {
  HWY_INLINE void operator()(size_t i, VTranspose v) const {
    hn::StoreU(v, DTranspose(), to + i * pitch);
  }

  float* to;
  size_t pitch;
};

// to[i * PanelWidth() + r] = word i from row[r] + at on, for i < 4 and r < kTransposedRows.
template <class T>
HWY_INLINE void TransposeIntoPanel(const T* const* row, size_t at, float* to) {
  Transpose<AnyWords, 4>(row, at * sizeof(T), StoreLines{to, PanelWidth()});
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_TRANSPOSE_INL_H_
