// Reads the vectors of q, k and v, and the rows of a mask, as f32. A reader has:
//
//   kDtype
//   Load(vector, first, offset)   the lanes from value first + offset on
//
// `first` and `offset` are multiples of the lanes, and adding them carries no bit. If a compiler
// knows `offset` and the low bits of `first`, loads from one block share its scale.

#if defined(SLUICE_CPU_SIMD_ATTENTION_VECTORS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_ATTENTION_VECTORS_INL_H_
#undef SLUICE_CPU_SIMD_ATTENTION_VECTORS_INL_H_
#else
#define SLUICE_CPU_SIMD_ATTENTION_VECTORS_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>

#include "backend/dtype.h"
#include "cpu/contracts/attention.h"
#include "cpu/simd/attention/codes-inl.h"
#include "cpu/simd/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

template <class F>
struct BlockReader {
  static constexpr sluice_dtype kDtype = F::kDtype;

  static HWY_INLINE VF Load(const std::byte* vector, size_t first, size_t offset) {
    const along_block::Block<F, along_block::for_floats::DCodes> block(
        vector, first / F::kRun + offset / F::kRun);
    const VBits codes = hn::PromoteTo(DBits(), block.Codes(first % F::kRun + offset % F::kRun));
    const VF value = hn::ConvertTo(DF(), codes);
    if constexpr (F::kHasMin) return hn::MulSub(value, F::Scale(block, 0), F::Min(block, 0));
    return hn::Mul(value, F::Scale(block, 0));
  }
};

template <class Type, sluice_dtype kType>
struct FloatReader {
  static constexpr sluice_dtype kDtype = kType;

  static HWY_INLINE VF Load(const std::byte* vector, size_t first, size_t offset) {
    return Type::Load(DF(), reinterpret_cast<const typename Type::T*>(vector) + first + offset);
  }
};

using F32Reader = FloatReader<F32, SLUICE_F32>;

// Returns visit(Reader()).
template <class Visit>
HWY_INLINE auto WithFloatReader(sluice_dtype dtype, const Visit& visit) {
  if (dtype == SLUICE_F16) return visit(FloatReader<F16, SLUICE_F16>());
  if (dtype == SLUICE_BF16) return visit(FloatReader<BF16, SLUICE_BF16>());
  if (dtype == SLUICE_F8_E4M3) return visit(FloatReader<F8, SLUICE_F8_E4M3>());
  return visit(F32Reader());
}

template <class Visit>
HWY_INLINE auto WithReader(sluice_dtype dtype, const Visit& visit) {
#define SLUICE_MATCH(name) \
  if (dtype == SLUICE_##name) return visit(BlockReader<along_block::for_floats::name>());
  SLUICE_CACHE_FORMATS(SLUICE_MATCH)
#undef SLUICE_MATCH
  return WithFloatReader(dtype, visit);
}

// Some vectors of one head of k or v: vector i is at base + offsets[i].
struct VectorList {
  const std::byte* operator[](size_t i) const { return base + offsets[i]; }

  const std::byte* base;
  const size_t* offsets;
};

// Widens `size` values, and pads them with zeros to whole vectors. Reads nothing past the last.
template <class Reader>
HWY_INLINE void WidenVector(const std::byte* from, size_t size, float* HWY_RESTRICT to) {
  const DF d;
  const size_t lanes = hn::Lanes(d);
  size_t i = 0;
  for (; i + kCacheBlockValues <= size; i += kCacheBlockValues) {
    HWY_UNROLL(8)
    for (size_t j = 0; j < kCacheBlockValues; j += lanes) {
      hn::StoreU(Reader::Load(from + BytesOf(Reader::kDtype, i), 0, j), d, to + i + j);
    }
  }
  if constexpr (!IsBlockFormat(Reader::kDtype)) {
    for (; i + lanes <= size; i += lanes) hn::StoreU(Reader::Load(from, i, 0), d, to + i);
    if (i == size) return;
    alignas(float) std::byte last[kMaxLanes * sizeof(float)] = {};
    std::memcpy(last, from + BytesOf(Reader::kDtype, i), BytesOf(Reader::kDtype, size - i));
    hn::StoreU(Reader::Load(last, 0, 0), d, to + i);
  }
}

template <class Reader>
HWY_NOINLINE void WidenVectors(VectorList from, size_t count, size_t size, float* to,
                               size_t stride) {
  for (size_t i = 0; i < count; ++i) WidenVector<Reader>(from[i], size, to + i * stride);
}

// The same for `count` vectors, which land `stride` floats apart.
HWY_INLINE void Widen(sluice_dtype dtype, VectorList from, size_t count, size_t size, float* to,
                      size_t stride) {
  WithReader(dtype, [](auto reader) { return &WidenVectors<decltype(reader)>; })(from, count, size,
                                                                                 to, stride);
}

HWY_INLINE void Widen(sluice_dtype dtype, const std::byte* from, size_t size, float* to) {
  const size_t offset = 0;
  Widen(dtype, {from, &offset}, 1, size, to, 0);
}

// q[query][head] times the scale.
HWY_INLINE void LoadQuery(const Attention& a, size_t query, size_t head, float* to) {
  const DF d;
  Widen(a.q.dtype, a.q.Vector(query, head), a.q.size, to);
  for (size_t i = 0; i < a.q.size; i += hn::Lanes(d)) {
    hn::StoreU(hn::Mul(hn::LoadU(d, to + i), hn::Set(d, a.scale)), d, to + i);
  }
}

// The token of k and v that is this key. A hidden entry of the list of keys gives token 0.
HWY_INLINE size_t TokenOf(const Attention& a, size_t key) {
  return a.keys == nullptr ? key : static_cast<size_t>(HWY_MAX(a.keys[key], 0));
}

// Prefetches the next tile's keys or values, a few vectors before each register tile.
struct VectorPrefetcher {
  HWY_INLINE void Step() {
    for (const size_t end = HWY_MIN(next + per_step, count); next < end; ++next) {
      const uintptr_t vector = Address(vectors.base) + vectors.offsets[next];
      for (size_t i = 0; i < bytes; i += kCacheLine) Prefetch(vector + i);
    }
  }

  VectorList vectors;
  size_t count;
  size_t bytes;  // of each
  size_t per_step;
  size_t next;
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_ATTENTION_VECTORS_INL_H_
