// Loads and stores of f32, f16 and bf16 as floats. Stores round to nearest even.
#ifndef SLUICE_CUDA_KERNELS_ACCESS_CUH_
#define SLUICE_CUDA_KERNELS_ACCESS_CUH_

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cfloat>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "backend/matrix.h"

#define SLUICE_DEVICE __device__ __forceinline__

namespace sluice::cuda {

template <class Pair>
SLUICE_DEVICE uint32_t BitsOf(Pair pair) {
  uint32_t bits;
  memcpy(&bits, &pair, sizeof(bits));
  return bits;
}

// Each type converts between floats and the elements of a 32-bit word.
struct F32 {
  using T = uint32_t;
  static constexpr int kPerWord = 1;
  static SLUICE_DEVICE float Unpack(uint32_t word, int /*index*/) { return __uint_as_float(word); }
  static SLUICE_DEVICE uint32_t Pack(float first, float /*second*/) {
    return __float_as_uint(first);
  }
};

struct F16 {
  using T = uint16_t;
  static constexpr int kPerWord = 2;
  static SLUICE_DEVICE float Unpack(uint32_t word, int index) {
    return __half2float(__ushort_as_half(static_cast<uint16_t>(word >> (16 * index))));
  }
  static SLUICE_DEVICE uint32_t Pack(float first, float second) {
    return BitsOf(__floats2half2_rn(first, second));
  }
};

struct BF16 {
  using T = uint16_t;
  static constexpr int kPerWord = 2;
  static SLUICE_DEVICE float Unpack(uint32_t word, int index) {
    return __uint_as_float(index == 0 ? word << 16 : word & 0xFFFF0000u);
  }
  static SLUICE_DEVICE uint32_t Pack(float first, float second) {
    return BitsOf(__floats2bfloat162_rn(first, second));
  }
};

// Clamps a finite value to +-largest, lest it be rounded up out of f32's range.
SLUICE_DEVICE float FiniteUpTo(float largest, float value) {
  const float size = fabsf(value);
  return size > largest && size <= FLT_MAX ? copysignf(largest, value) : value;
}

// How many elements make a 128-bit access.
template <class Type>
constexpr int kLanes = 4 * Type::kPerWord;

// Calls visit(F32()), visit(F16()) or visit(BF16()), on the host.
template <class Visit>
void WithType(sluice_dtype dtype, const Visit& visit) {
  if (dtype == SLUICE_F32) return visit(F32());
  dtype == SLUICE_F16 ? visit(F16()) : visit(BF16());
}

template <class Type>
SLUICE_DEVICE typename Type::T* At(const Matrix& m, size_t row, size_t col = 0) {
  return reinterpret_cast<typename Type::T*>(m.data + row * m.stride) + col;
}

template <class Type>
SLUICE_DEVICE float LoadOne(const typename Type::T* from) {
  return Type::Unpack(*from, 0);
}

template <class Type>
SLUICE_DEVICE void StoreOne(float value, typename Type::T* to) {
  *to = static_cast<typename Type::T>(Type::Pack(value, 0));
}

// One element, of a dtype known only at run time.
SLUICE_DEVICE float LoadAny(const Matrix& m, size_t row, size_t col) {
  if (m.dtype == SLUICE_F32) return LoadOne<F32>(At<F32>(m, row, col));
  const uint16_t* from = At<F16>(m, row, col);
  return m.dtype == SLUICE_F16 ? LoadOne<F16>(from) : LoadOne<BF16>(from);
}

SLUICE_DEVICE void StoreAny(float value, const Matrix& m, size_t row, size_t col) {
  if (m.dtype == SLUICE_F32) return StoreOne<F32>(value, At<F32>(m, row, col));
  uint16_t* to = At<F16>(m, row, col);
  m.dtype == SLUICE_F16 ? StoreOne<F16>(value, to) : StoreOne<BF16>(value, to);
}

// kCount elements, which move in accesses of up to 128 bits.
template <class Type, int kCount>
struct alignas(kCount < kLanes<Type> ? 8 : 16) Chunk {
  static SLUICE_DEVICE bool Aligned(const typename Type::T* at) {
    return reinterpret_cast<uintptr_t>(at) % alignof(Chunk) == 0;
  }
  static SLUICE_DEVICE Chunk Load(const typename Type::T* aligned) {
    return *reinterpret_cast<const Chunk*>(aligned);
  }
  SLUICE_DEVICE float operator[](int i) const {
    return Type::Unpack(words[i / Type::kPerWord], i % Type::kPerWord);
  }

  uint32_t words[kCount / Type::kPerWord];
};

// The first `count` elements come from memory, in one access if they can. The rest are `padding`.
// Nothing here uses what it loads, so a second Fetch starts without waiting for the first.
template <class Type, int kCount>
SLUICE_DEVICE Chunk<Type, kCount> Fetch(const typename Type::T* from, size_t count,
                                        float padding = 0) {
  if (count >= kCount && Chunk<Type, kCount>::Aligned(from)) return Chunk<Type, kCount>::Load(from);
  const auto padding_bits = static_cast<typename Type::T>(Type::Pack(padding, padding));
  Chunk<Type, kCount> chunk{};
#pragma unroll
  for (unsigned i = 0; i < kCount; ++i) {
    const uint32_t bits = i < count ? from[i] : padding_bits;
    chunk.words[i / Type::kPerWord] |= bits << (i % Type::kPerWord * 16);
  }
  return chunk;
}

template <class Type, int kCount>
SLUICE_DEVICE void Store(const float (&values)[kCount], size_t count, typename Type::T* to) {
  if (count >= kCount && Chunk<Type, kCount>::Aligned(to)) {
    Chunk<Type, kCount> chunk;
#pragma unroll
    for (int i = 0; i < kCount; i += Type::kPerWord) {
      chunk.words[i / Type::kPerWord] = Type::Pack(values[i], values[i + Type::kPerWord - 1]);
    }
    *reinterpret_cast<Chunk<Type, kCount>*>(to) = chunk;
  } else {
#pragma unroll
    for (unsigned i = 0; i < kCount; ++i) {
      if (i < count) StoreOne<Type>(values[i], to + i);
    }
  }
}

}  // namespace sluice::cuda

#endif  // SLUICE_CUDA_KERNELS_ACCESS_CUH_
